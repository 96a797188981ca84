"""From a step to its data."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa

from exposure.checks import whole_number
from exposure.errors import ExposureError

from ..audits.database import ResumeSteps, RunDatabase, RunPath, Scope, opened
from .decoding import Decoder, open_decoder, why_no_tokenizer
from .indexes import GivenCorpus, Indexes
from .losses import STEP_LOSS
from .pieces import Piece, step_pieces
from .results import Result, schema

_FIGURES = f"""
SELECT {{group}}, min(status) AS status, {STEP_LOSS} AS loss, max(lr) AS lr,
       sum(tokens)::BIGINT AS tokens, sum(loss_tokens)::BIGINT AS loss_tokens,
       sum(padding_tokens)::BIGINT AS padding_tokens, sum(sequences)::BIGINT AS sequences
FROM all_steps WHERE step = {{step}} AND status <> 'unstepped' GROUP BY ALL ORDER BY ALL
"""
_PIECE = schema(
    rank="int32", micro_batch="int32", row="int32", row_offset="int32", unit="int64",
    name="string", source="string", start="int64", stop="int64", placement="string",
    certain="bool", tokens="int64", target_tokens="int64", text="string",
    targets=pa.list_(pa.list_(pa.int32())),
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Step(Result):
    run: str
    step: int
    attempt: str
    status: str
    identity: str | None
    loss: float | None
    lr: float | None
    tokens: int
    loss_tokens: int
    padding_tokens: int
    sequences: int
    ranks: list[dict[str, Any]]
    pieces: list[Piece]
    left_out: int  # pieces beyond the limit
    notes: list[str]

    def to_arrow(self) -> pa.Table:
        """A row for each piece."""
        return pa.Table.from_pylist(self.pieces, _PIECE)


def show(
    run: RunPath,
    step: int,
    *,
    rank: int | None = None,
    attempt: str | None = None,
    corpus: GivenCorpus = None,
    tokenizer: Any = None,
    limit: int | None = None,
    resume_step: ResumeSteps = None,
) -> Step:
    """A step's figures, and the pieces of its rows. `rank` and `limit` narrow only the pieces."""
    step = whole_number("The step", step)
    rank = None if rank is None else whole_number("The rank", rank)
    limit = None if limit is None else whole_number("The limit", limit)
    with opened(run, Scope(resume_step=resume_step)) as ledger:
        figures, notes = _figures(ledger, step, attempt)
        attempt = str(figures["attempt"])
        ranks = ledger.rows(_FIGURES.format(group="attempt, rank", step=step))
        ranks = [row for row in ranks if row.pop("attempt") == attempt]
        if rank is not None and rank not in (present := [row["rank"] for row in ranks]):
            raise ExposureError(
                f"Step {step:,} has no rank {rank}. Pass one from {present[0]} to {present[-1]}."
            )
        indexes = Indexes(ledger, corpus)
        pieces = step_pieces(ledger, indexes, attempt, step, rank)
        notes += _what_is_missing(ledger, attempt, step, ranks, rank, pieces)
        listed = [piece | {"text": None, "runs": None} for piece in pieces[:limit]]
        notes += _add_text(listed, indexes, attempt, tokenizer)
        return Step(
            run=ledger.name,
            step=step,
            identity=ledger.row("FROM run_identity")["identity"],
            ranks=ranks,
            pieces=listed,
            left_out=len(pieces) - len(listed),
            notes=notes,
            **figures,
        )


def _figures(run: RunDatabase, step: int, attempt: str | None) -> tuple[dict[str, Any], list[str]]:
    rows = run.rows(_FIGURES.format(group="attempt", step=step))
    undone = ", ".join(row["attempt"] for row in rows if row["status"] == "rolled_back")
    for row in rows:
        if row["attempt"] == attempt or (attempt is None and row["status"] != "rolled_back"):
            note = f"This step was also run, and rolled back, by {undone}: see --attempt."
            return row, [note] if undone and attempt is None else []
    if rows:
        cause = "was rolled back" if attempt is None else f"was not run by attempt {attempt!r}"
        choices = " or ".join(row["attempt"] for row in rows)
        raise ExposureError(f"Step {step:,} {cause}. To see it, pass --attempt {choices}.")
    ends = "SELECT min(step) AS low, max(step) AS high FROM all_steps WHERE status <> 'unstepped'"
    low, high = run.row(ends).values()
    fix = "It has none yet." if low is None else f"Its steps run from {low:,} to {high:,}."
    gap = " This one is missing: see `exposure audit`." if low and low < step < high else ""
    raise ExposureError(f"{run.name} has no step {step:,}. {fix}{gap}")


def _what_is_missing(
    run: RunDatabase,
    attempt: str,
    step: int,
    ranks: list[dict[str, Any]],
    rank: int | None,
    pieces: list[Piece],
) -> list[str]:
    notes = []
    sizes = dict(run.db.execute("SELECT attempt, world_size FROM raw_manifest").fetchall())
    if len(ranks) < sizes[attempt]:
        notes.append(f"Only {len(ranks)} of {sizes[attempt]} ranks recorded this step.")
    tokens = sum(row["tokens"] for row in ranks if rank in (None, row["rank"]))
    if lacking := tokens - sum(piece["tokens"] for piece in pieces):
        notes.append(f"{lacking:,} of the tokens have no record. `exposure audit` says why.")
    unseen = f"FROM all_steps WHERE step = {step} AND (micro_batches = 0 OR unread_batches > 0)"
    if any(row["attempt"] == attempt for row in run.rows(f"{unseen} AND status <> 'unstepped'")):
        notes.append("The recorder did not see, or could not read, a batch of this step.")
    return notes


def _add_text(pieces: list[Piece], indexes: Indexes, attempt: str, tokenizer: Any) -> list[str]:
    """Returns why there is none, if so."""
    aligned = [piece for piece in pieces if piece["source"] is not None]
    if not aligned:
        is_hashed = any(piece["placement"] == "hashed" for piece in pieces)
        return ["A ledger holds no text. To see it, record with corpus=."] * is_hashed
    try:
        corpus = indexes.readable(attempt)
    except ExposureError as error:
        return [str(error)]
    decode = open_decoder(corpus, tokenizer)
    for piece in aligned:
        ids = corpus.read(piece["unit"], piece["start"], piece["stop"]).tolist()
        piece["text"] = decode and decode(ids)
        piece["runs"] = _runs(ids, piece["targets"], piece["text"], decode)
    return [] if decode else [f"These are token ids. {why_no_tokenizer(corpus)}"]


def _runs(
    ids: list[int], targets: list[list[int]], text: str | None, decode: Decoder | None
) -> list[dict[str, Any]]:
    """Runs of inputs that are, and are not, loss targets. Their texts add up to `text`."""
    edges = [0, *(min(edge, len(ids)) for run in targets for edge in run), len(ids)]
    runs, done = [], 0
    for number, (start, stop) in enumerate(pairwise(edges)):
        if start < stop:
            runs.append(run := {"target": number % 2 == 1, "ids": ids[start:stop], "text": None})
            if decode and text is not None:
                # Decoded alone, a run would lose a leading space, or half of a character.
                head = decode(ids[:stop]) if stop < len(ids) else text
                end = next(n for n in range(len(head), -1, -1) if text.startswith(head[:n]))
                run["text"], done = text[done:end], max(done, end)
    return runs
