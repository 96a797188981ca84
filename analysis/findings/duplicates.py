"""`corpus_duplicates`: repeats that are the data's, and no fault of the loader."""

from collections.abc import Iterator

from ..audits.result import Finding, finding
from .topology import Repeats

_FIX = "Deduplicate the data if that is not meant. `exposure cluster` also finds near-duplicates."


def corpus_duplicates(repeats: Repeats, shape: str) -> Iterator[Finding]:
    seen, frame = repeats.seen, repeats.draws.frame
    if seen is not None and (tokens := repeats.from_copies):
        documents = int((seen.copies > 1).sum())
        message = (
            f"{documents:,} of the documents trained on stand in the corpus more than once, which "
            f"accounts for {tokens:,} repeated tokens."
        )
        evidence = {"documents": documents, "most_copies": int(seen.copies.max())}
    elif seen is not None and shape == "duplicates" and repeats.may_be_the_datas(shape):
        tokens, evidence = repeats.rounds.tokens_beyond(1), {}
        message = (
            f"{tokens:,} tokens are repeats with no pattern to them, as duplicates in the data "
            "are. Only a corpus can tell those from sampling with replacement."
        )
    else:
        return
    shares = {"share": tokens / frame.total, "wasted_share": tokens / frame.spent}
    yield finding("corpus_duplicates", "info", message, _FIX, tokens=tokens, **shares, **evidence)
