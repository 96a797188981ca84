"""The reasons for which the sketch gives bounds and no estimate."""

from enum import Enum


class Doubt(str, Enum):
    NOT_SKETCHED = "not_sketched"
    ALTERED_TOKENS = "altered_tokens"
    MIXED_WINDOWS = "mixed_windows"
    SHORT_ROWS = "short_rows"
    NO_BOUNDARIES = "no_boundaries"
    OVERLAPPING_ROWS = "overlapping_rows"
    CROPPED_ROWS = "cropped_rows"
    MASKED_LOSS = "masked_loss"
    UNHASHED_INPUTS = "unhashed_inputs"


_EXACT = "Pass corpus=, or declare spans."
# The cause, and the fix.
EXPLANATIONS = {
    Doubt.NOT_SKETCHED: (
        "Some steps were recorded without the passage sketch.",
        "Record the whole run with this version.",
    ),
    Doubt.ALTERED_TOKENS: (
        "The model's inputs were changed after the loader, so equal text may not look equal.",
        "Call rec.observe(batch) on each batch, with its labels.",
    ),
    Doubt.MIXED_WINDOWS: (
        "Ranks or attempts hashed passages of different sizes.",
        "Give them all one passage_window=.",
    ),
    Doubt.SHORT_ROWS: (
        "Rows are shorter than four passages, so their edges cut too many of them.",
        f"{_EXACT} If every row is a whole example, pass identity='document'.",
    ),
    Doubt.NO_BOUNDARIES: (
        "The documents' boundaries are not known, so each new join of two passes for new text.",
        "Pass eos_id= or bos_id= with the token that divides documents, or pass corpus=.",
    ),
    Doubt.OVERLAPPING_ROWS: (
        "Rows overlap by a stride, so the text that their edges cut cannot be estimated.",
        _EXACT,
    ),
    Doubt.CROPPED_ROWS: (
        "Rows are random crops of documents, whose last tokens the sketch seldom sees.",
        _EXACT,
    ),
    Doubt.MASKED_LOSS: (
        "The sketch samples inputs, and only some of those were loss targets.",
        f"Audit with --basis input. To count targets: {_EXACT}",
    ),
    Doubt.UNHASHED_INPUTS: (
        "Images or audio came with the text, and the sketch sees the text alone.",
        "Declare spans, or pass identity='example'.",
    ),
}
