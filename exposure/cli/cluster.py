"""`exposure cluster`."""

import json
import signal
import sys
from typing import Annotated, Any

import typer

from .options import Json, named
from .text import printable


def cluster(
    corpus: Annotated[str, typer.Argument(help="The folder that `exposure index` made.")],
    threshold: Annotated[
        float, named("J", "The least Jaccard similarity of two near-duplicates.")
    ] = 0.8,
    shingle: Annotated[
        int | None, named("N", "Tokens in a shingle. Default: 5, or 20 for bytes.")
    ] = None,
    permutations: Annotated[int, named("N", "Values in a MinHash signature.")] = 128,
    seed: Annotated[int, named("N", "Chooses the permutations.")] = 1,
    as_json: Json = False,
) -> None:
    """Find a corpus's near-duplicates, and keep them in its index."""
    from rich.console import Console

    from ..corpus.corpus import Corpus

    # A scheduler's kill then unwinds, and takes the spilled files with it.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Console(stderr=True).status("Starting") as status:
        found = Corpus(corpus, check_files=False).cluster(
            threshold=threshold,
            shingle=shingle,
            permutations=permutations,
            seed=seed,
            progress=lambda stage, done, total: status.update(
                f"{stage}: {done / (total or 1):.0%}"
            ),
        )
    summary = found.summary()
    print(json.dumps(summary, indent=2) if as_json else _text(corpus, summary))


def _text(corpus: str, found: dict[str, Any]) -> str:
    lines = [
        "{corpus}: {units:,} units in {clusters:,} clusters, {unique_tokens:,} tokens",
        "  Clusters of several units: {clusters_with_several:,}; the largest: {largest_cluster:,}",
        "  Jaccard {threshold:g} or more on {shingle}-token shingles; {bands} bands of {rows}",
    ]
    if found["crowded_units"]:
        lines.append("  Units with more candidates than were tried: {crowded_units:,}")
    return "\n".join(lines).format(corpus=printable(corpus), **found, **found["settings"])
