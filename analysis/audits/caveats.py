"""Findings on how far the counts can be trusted: what was assumed, and how the run ended."""

from collections.abc import Iterator, Mapping
from typing import Any

from exposure.ledger.notes import Note

from .database import RunDatabase
from .result import Finding, Severity, finding

_NOTES: dict[str, tuple[Severity, str, str]] = {
    Note.YIELDED_MEANS_TRAINED: (
        "info",
        "Every batch that the loader yielded was assumed to be trained on.",
        "Pass model= to count only batches that were.",
    ),
    Note.NEXT_TOKEN_LOSS: (
        "info",
        "Batches had no labels, so plain next-token loss was assumed.",
        "If the loss is another, put its labels in the batch, or supply them with read_batch=.",
    ),
    Note.LABELS_TRUNCATED: (
        "info",
        "The model was given only the first columns of batches, and no labels. The labels were "
        "assumed to be cut to the same columns.",
        "Pass the labels to the model, or call rec.observe(batch) with what the loss sees.",
    ),
    Note.PAD_IS_DELIMITER: (
        "info",
        "The pad id is also EOS or BOS, and batches had no mask or labels. The first pad after a "
        "row's text was assumed to be its EOS.",
        "Add an attention_mask to the batch.",
    ),
    Note.PACKING_TRUSTED: (
        "info",
        "Full packed rows had no delimiter to check, and were assumed to hold whole examples.",
        "If documents are split across rows, declare spans, or pass identity='passage'.",
    ),
    Note.UNHASHED_INPUTS: (
        "info",
        "Batches held images or audio beside the text, so equal text is not an equal example.",
        "Declare spans, or pass identity='example' to count rows by their dataset index.",
    ),
    Note.NO_BACKWARD_SEEN: (
        "warning",
        "No backward pass reached the model's outputs, so every forward in training mode was "
        "assumed to be trained on.",
        "Pass the outermost module as model=, or call rec.observe(batch).",
    ),
    Note.UNRELATED_LABELS: (
        "warning",
        "The labels are not the input tokens, shifted or unshifted, so which of them are loss "
        "terms was assumed from the field's name.",
        "Pass label_layout=, or supply the loss's own labels with read_batch=.",
    ),
    Note.UNMARKED_PADDING: (
        "warning",
        "Rows end in a run of one token that looks like padding but was counted as text.",
        "If it is padding, add an attention_mask or pass pad_id=, and ignore_index= if the loss "
        "skips that id.",
    ),
    Note.UNMATCHED_FORWARD: (
        "warning",
        "The model's inputs could not be matched to a batch from the wrapped loader, so their "
        "identity is a guess.",
        "Call rec.observe(batch) on each batch that is trained on, with its labels or ids.",
    ),
    Note.LOOKALIKE_DATASETS: (
        "warning",
        "Separate dataset objects of one type and length were assumed to hold the same examples.",
        "Say which data each loader holds: rec.wrap(loader, name=...).",
    ),
    Note.BAD_SPANS: (
        "error",
        "Some batches have no identity: their spans were invalid, or did not fill their rows.",
        "The training log has a warning that names the first row at fault.",
    ),
}


def caveats(run: RunDatabase, counts: Mapping[str, Any]) -> Iterator[Finding]:
    yield from _assumptions(run, counts["identity"])
    yield from _progress(run, counts)


def _assumptions(run: RunDatabase, identity: str | None) -> Iterator[Finding]:
    for row in run.rows(
        "SELECT note, count(DISTINCT step) AS steps, min(step) AS first_step "
        "FROM (SELECT step, unnest(notes) AS note FROM steps) GROUP BY note ORDER BY note"
    ):
        note = row.pop("note")
        if note == Note.PACKING_TRUSTED and identity != "document":
            continue
        unknown = ("warning", "A newer recorder left this note.", "Upgrade exposure-ledger.")
        yield finding(note, *_NOTES.get(note, unknown), **row)  # type: ignore[arg-type]


def _progress(run: RunDatabase, counts: Mapping[str, Any]) -> Iterator[Finding]:
    state = run.row(
        """
        SELECT coalesce(sum(padding_loss_tokens), 0) AS on_padding,
               coalesce(sum(wait_seconds), 0) AS waited,
               (SELECT arg_max(closed, number) FROM live_path) AS closed,
               (SELECT coalesce(max(last_step), 0) FROM live_path) AS last_step
        FROM steps
        """
    )
    until = run.scope.until_step
    if state["on_padding"]:
        yield finding(
            "loss_on_padding",
            "warning",
            f"{state['on_padding']:,} of the loss tokens are padding.",
            "Set the labels of padding to -100. If the loss skips another id, pass ignore_index=.",
            tokens=state["on_padding"],
        )
    if not counts["steps"] and counts["unstepped_tokens"]:
        yield finding(
            "no_steps",
            "warning",
            "Batches were recorded, but no update was.",
            "Pass optimizer=, or call rec.step() after each update.",
        )
    if until is not None and until > state["last_step"]:
        yield finding(
            "short_run",
            "warning",
            f"Step {until:,} was asked for, but the ledger ends at step {state['last_step']:,}.",
            "Check that this is the run that the checkpoint came from.",
        )
    elif state["closed"] is False and until is None:
        yield finding(
            "unfinished",
            "info",
            f"The run is still going or was killed, and ends here at step {state['last_step']:,}.",
            "Audit a checkpoint with --until-step.",
        )
    if state["waited"] > 0.001:
        yield finding(
            "recorder_wait",
            "info",
            f"The recorder held training up for {state['waited']:.3f} s.",
            "Put the ledger on a faster disk, or leave the recorder a core.",
            seconds=state["waited"],
        )
