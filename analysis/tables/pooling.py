"""Whether runs from ledgers may stand in one table, and what its reader should be told."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from exposure.errors import ExposureError

from .sheet import listed

Row = Mapping[str, Any]
COLUMNS = ("flags", "identity", "tokenizer_hash", "vocab_size", "heldout_hash", "eval", "loss_kind")
# Whoever wrote a table has accepted these already, so its reader is only reminded.
ESTIMATES = ("passage", "unexplained")
KINDS = (*ESTIMATES, "gaps", "mixed-identity", "mixed-tokenizer", "mixed-heldout")

_REFUSED = {
    "passage": ("passage", "D_unique is only an estimate from passages"),
    "unexplained": ("unexplained", "Over 1% of the tokens have no identity"),
    "ledger_gap": ("gaps", "Steps or files are missing, so the counts are too low,"),
    "bad_spans": ("gaps", "Declared spans were invalid"),
    "corpus_mismatch": ("gaps", "Most tokens were not found in the corpus"),
    "mixed_identity": ("gaps", "Declared and aligned rows are mixed, so repeats are miscounted,"),
}
_NOTED = {
    "unfinished": "Training is still going, or was killed,",
    "mid_schedule": "The loss is from the middle of a schedule, not from a finished run,",
    "early_eval": "The last evaluation is before the last step, so the counts are at its step,",
    "no_eval": "No held-out loss was logged",
    "diverged": "The last held-out loss is not finite",
    "evals_disagree": "Held-out losses at one step differ, so each rank's last was averaged,",
    "heldout_leak": "The model trained on held-out items, so its loss is too low,",
}


def allowed(given: str | Sequence[str] | None) -> set[str]:
    texts = [given] if isinstance(given, str) else given or []
    kinds = {kind.strip().lower().replace("_", "-") for text in texts for kind in text.split(",")}
    if unknown := sorted(kinds - set(KINDS)):
        raise ExposureError(f"--allow is {unknown[0]!r}. Choose from {', '.join(KINDS)}.")
    return kinds


def pooling_notes(rows: Sequence[Row], allow: Collection[str], for_loss: bool = True) -> list[str]:
    """Raises unless `allow` covers every doubt. Runs are pooled only `for_loss`."""
    flagged = defaultdict(list)
    for row in rows:
        for flag in (row["flags"] or "").split():
            flagged[flag].append(row)
    doubts = [
        (kind, f"{cause} in {_names(flagged[flag])}")
        for flag, (kind, cause) in _REFUSED.items()
        if flag in flagged
    ]
    doubts += _mixtures(rows) if for_loss else []
    if refused := [(kind, text) for kind, text in doubts if kind not in allow]:
        kinds = ",".join(dict.fromkeys(kind for kind, _ in refused))
        raise ExposureError(
            f"{'. '.join(text for _, text in refused)}. Leave runs out, or accept this with "
            f"--allow {kinds} (allow= in Python)."
        )
    notes = [f"{text}. This was allowed." for _, text in doubts]
    for flag, runs in flagged.items():
        if flag not in _REFUSED:
            notes.append(f"{_NOTED.get(flag, f'The audit reports {flag}')} in {_names(runs)}.")
    return [*notes, *(_remarks(rows) if for_loss else ())]


def _mixtures(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    held_out = [row for row in rows if row["loss_kind"] != "train"]
    # Models pad one tokenizer's vocabulary to different sizes.
    unhashed = rows if any(row["tokenizer_hash"] is None for row in rows) else []
    for kind, what, column, among in (
        ("mixed-identity", "identity", "identity", rows),
        ("mixed-tokenizer", "tokenizer", "tokenizer_hash", rows),
        ("mixed-tokenizer", "vocabulary size", "vocab_size", unhashed),
        ("mixed-heldout", "held-out set", "heldout_hash", held_out),
        ("mixed-heldout", "the name of their held-out loss", "eval", held_out),
        ("mixed-heldout", "their kind of loss", "loss_kind", rows),
    ):
        by_value = defaultdict(list)
        for row in among:
            if row[column] is not None:
                by_value[row[column]].append(row)
        if len(by_value) > 1:
            sides = [f"{value} ({_names(runs, 3)})" for value, runs in by_value.items()]
            yield kind, f"The runs differ in {what}: {listed(sides, 4)}"


def _remarks(rows: Sequence[Row]) -> Iterator[str]:
    if any(row["loss_kind"] == "train" for row in rows):
        yield "The loss is the training loss, which falls with repeats even as held-out loss rises."
    for what, column in (("tokenizer", "tokenizer_hash"), ("held-out set", "heldout_hash")):
        unknown = [row for row in rows if row[column] is None]
        if 0 < len(unknown) < len(rows):
            yield f"No {what} is recorded for {_names(unknown)}; it was taken to be the others'."


def _names(rows: Sequence[Row], most: int = 5) -> str:
    return listed([row["run"] for row in rows], most)
