"""`truncation`: the loader keeps an end of long documents, and throws the rest away."""

import numpy as np

from exposure.kernels import Array

from ..audits.result import Finding, finding, severity_of
from .draws import Draws
from .seen import Seen

_ERROR, _WARNING = 0.5, 0.05  # of the tokens of the documents that were drawn


def truncated(seen: Seen, longest_row: int, rows_in_step: int) -> Array:
    """By unit. Rows that are still to come leave heads and tails alike, or one head a row."""
    kept, other, _ = sorted(seen.cuts, key=np.sum, reverse=True)
    partial = int(np.count_nonzero(seen.missing > seen.end_tokens))
    is_one_sided = kept.sum() >= max(10 * other.sum(), 0.9 * partial, rows_in_step + 10)
    # With few documents: every cut falls where one row is full, as no cut in a stream does.
    lengths = seen.units("unique_tokens")
    is_capped = (
        lengths[kept].min(initial=longest_row) >= lengths.max() - 1 and kept.sum() == partial
    )
    return kept if is_one_sided or (is_capped and len(lengths) > 1) else np.zeros_like(kept)


def truncation(seen: Seen, cut: Array, draws: Draws) -> Finding:
    assert seen.lengths is not None
    lost = int(seen.missing[cut].sum())
    share = lost / int(seen.lengths.sum())
    limit = int(np.median(seen.units("unique_tokens")[cut]))
    heads, tails, _ = (side[cut].all() for side in seen.cuts)
    end = "first" if heads else "last" if tails else "outer"
    by_source = zip(seen.holdings.sources, seen.by_source(seen.missing * cut).tolist(), strict=True)
    return finding(
        "truncation",
        severity_of(share, _ERROR, _WARNING),
        f"{cut.sum():,} of {len(cut):,} documents were cut to their {end} {limit:,} tokens or so, "
        f"which loses {share:.1%} of the text that was drawn.",
        "Raise the length limit, or split long documents over several rows: in TRL, with another "
        "packing_strategy than 'bfd'.",
        likely_cause="A length limit in the tokenizer, the collator or the packer.",
        documents=int(cut.sum()),
        tokens=lost,
        share=share,
        **draws.whereabouts(),
        sources={name: tokens for name, tokens in by_source if tokens},
        wasted_share=0.0,
    )
