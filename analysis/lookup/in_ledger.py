"""What a ledger alone can say of text: whole examples by their hashes, and sampled passages."""

from typing import Any

import numpy as np
import pyarrow as pa

from exposure.hashing import token_term
from exposure.kernels import ABSENT, Array
from exposure.ledger.notes import Note
from exposure.lineage.rows import NO_TERMS, scan_rows
from exposure.lineage.wholeness import CUT
from exposure.sketch.design import EVERY_HASH
from exposure.sketch.sketch import Sketch, shortened_hashes

from ..audits.database import RunDatabase
from ..passages.samples import threshold
from .evidence import Evidence
from .sightings import DISTINCT_PASSAGES, SEGMENTS, SIGHTING, Place, sight
from .sought import Sought

_SHORTEST_PREFIX = 16
_LONE_MATCHES = 32  # among more passages than this, one may match a 32-bit hash by chance
_NOWHERE = dict.fromkeys(("unit", "start", "stop"))
_RECORD_WITH_CORPUS = "Record with corpus= to find any text."

_UNSKETCHED = f"""
SELECT count(*) AS steps FROM steps
WHERE list_contains(notes, '{Note.UNMATCHED_FORWARD.value}')
   OR attempt IN (SELECT attempt FROM manifest WHERE format_version < 2)
"""
_ROWS = """
SELECT list(DISTINCT window_size) AS windows, median(length) FILTER (cut) AS usual
FROM sampled_rows
"""


def text_in_ledger(run: RunDatabase, sought: Sought, ends: list[int], bos: list[int]) -> Evidence:
    """`ends` are the ids that may end a document, the likeliest first."""
    hashed = _examples(run, sought, ends, bos)
    by_hash = hashed.conclude(run.name)
    if by_hash.verdict == "seen":
        return hashed
    sketched = _passages(run, sought.ids, ends, bos)
    if by_hash.trained_tokens > sketched.conclude(run.name).trained_tokens:
        return hashed
    if sought.tokenizer:
        sketched.notes.append("With no corpus, the tokenizer cannot be compared with the run's.")
    if run.row("FROM run_identity")["is_whole"]:
        sketched.notes.append("No whole example equals it.")
    return sketched


def _examples(run: RunDatabase, sought: Sought, ends: list[int], bos: list[int]) -> Evidence:
    """Pieces of rows that equal it, with or without delimiters, or that are it truncated."""
    size, places = len(sought.ids), {}
    bodies = [form.ids for form in sought.forms] + [sought.as_given] * bool(sought.tokenizer)
    for opener in ([], *([token] for token in dict.fromkeys(bos + ends))):
        for body in bodies:
            start, offset = len(opener), len(opener) + _shift(body, sought.ids)
            hashes = _prefix_hashes([*opener, *body])
            whole = (start, start + len(body), 0, size, offset)
            for closed in (hashes, *(_prefix_hashes([*opener, *body, end]) for end in ends)):
                places[closed[-1]] = whole
            for stop in range(offset + _SHORTEST_PREFIX, min(offset + size, len(hashes))):
                places.setdefault(hashes[stop - 1], (start, stop, 0, stop - offset, offset))
    if not sought.tokenizer:  # it may have come with several delimiters
        at = _shift(sought.as_given, sought.ids)
        places[_prefix_hashes(sought.as_given)[-1]] = (at, at + size, 0, size, at)
    run.add_table("sought_hashes", pa.table({"hash": pa.array(list(places), pa.int64())}))
    held = run.db.execute(
        "SELECT DISTINCT hash FROM segments SEMI JOIN sought_hashes USING (hash) ORDER BY 1"
    )
    found = [Place(unit, *places[unit]) for (unit,) in held.fetchall()]
    doubt = f"Copies inside longer examples or rows are not counted. {_RECORD_WITH_CORPUS}"
    return Evidence("hash", size, found, sightings=sight(run, SEGMENTS, found), doubts=[doubt])


def _shift(body: list[int], ids: list[int]) -> int:
    """Where `ids` begin in `body`, which may have other tokens at its head."""
    starts = range(len(body) - len(ids) + 1)
    return next((at for at in starts if body[at : at + len(ids)] == ids), len(body) - len(ids))


def _prefix_hashes(ids: list[int]) -> list[int]:
    term: Any = token_term  # takes arrays, when it is not compiled
    return list(np.cumsum(term(np.array(ids), np.arange(len(ids)))).view(np.int64).tolist())


def _passages(run: RunDatabase, ids: list[int], ends: list[int], bos: list[int]) -> Evidence:
    rows, size = run.row(_ROWS), len(ids)
    evidence = Evidence("sketch", size)
    if len(rows["windows"] or []) != 1:
        evidence.doubts.append(f"This ledger has no usable passage sketch. {_RECORD_WITH_CORPUS}")
        return evidence
    [window], limit = rows["windows"], threshold(run, DISTINCT_PASSAGES)
    hashes, starts, stops, is_inner = _windows(ids, window, ends, bos)
    run.add_table("sought_passages", pa.table({"hash": hashes}))
    steps = dict(
        run.db.execute(
            f"SELECT hash, list(DISTINCT step) FROM {DISTINCT_PASSAGES} SEMI JOIN sought_passages "
            "USING (hash) GROUP BY hash"
        ).fetchall()
    )
    is_held = np.isin(hashes, np.array(list(steps), np.uint64))
    sampled = np.flatnonzero(is_held | (hashes <= np.uint64(limit)))
    held = np.pad(is_held[sampled], 1)
    found = sampled[held[1:-1] & (held[:-2] | held[2:] | (len(sampled) <= _LONE_MATCHES))]
    if len(found):
        evidence.places, evidence.labels = [Place(0, 0, size, 0, size, 0)], [_NOWHERE]
        evidence.sightings = _joined(
            sorted((s, starts[at], stops[at]) for at in found for s in steps[int(hashes[at])])
        )
    # An edge can cut every passage of a text that is shorter than two.
    is_long = _longest_run(starts[is_inner]) > window + 2 and (rows["usual"] or np.inf) > 2 * window
    is_complete = limit == EVERY_HASH and not run.row(_UNSKETCHED)["steps"]
    if is_long and is_complete and not is_held.any():
        evidence.shortest = 2 * window + 3
    else:
        evidence.doubts.append(
            f"The sketch would hold {len(sampled):,} of its passages of {window} tokens, and holds "
            f"{len(found):,}. It misses those that a row's edge cuts, and does not keep every "
            f"repeat. {_RECORD_WITH_CORPUS}"
        )
    return evidence


def _windows(ids: list[int], window: int, ends: list[int], bos: list[int]) -> tuple[Array, ...]:
    """Its passages as the recorder would hash them, were it a document in the middle of a row."""
    eos = [*ends, 1 << 30][0]
    row = np.array([[-2, eos, *ids, eos]], np.int32)
    rows = scan_rows(row, ABSENT, ABSENT, ABSENT, NO_TERMS, row.size, True, -1)
    sketch = Sketch(eos, [*bos, -1][0], "passage", window, 1)
    drawn = sketch.draw(rows, (1, row.size + 1), np.full(1, CUT, np.int8), np.zeros(1, np.int64))
    assert drawn is not None
    starts, weights = drawn.passages["row_offset"] - 2, drawn.passages["weight"]
    stops = np.minimum(starts + np.where(weights > 1, weights, window), len(ids))
    return shortened_hashes(drawn.passages["hash"]), starts, stops, weights == 1


def _longest_run(positions: Array) -> int:
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    return int(np.diff([0, *breaks, len(positions)]).max())


def _joined(ranges: list[tuple[int, int, int]]) -> pa.Table:
    """Overlapping passages of one step are one sighting."""
    rows: list[dict[str, Any]] = []
    for step, start, stop in ranges:
        if rows and rows[-1]["step"] == step and start <= rows[-1]["stop"]:
            rows[-1]["stop"] = max(stop, rows[-1]["stop"])
        else:
            rows.append({"step": step, "start": start, "stop": stop, "place": 0, "role": "input"})
    return pa.Table.from_pylist([row | {"guessed": False} for row in rows], SIGHTING)
