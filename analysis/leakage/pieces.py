"""Items laid end to end on one line, and matches joined into pieces of copies."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exposure.kernels import Array


class Line:
    def __init__(self, items: pa.Table) -> None:
        self.lengths, self.grams, self.first_seeds, self.last_seeds = (
            items[name].to_numpy() for name in ("length", "gram", "first_seed", "last_seed")
        )
        self.ends = np.cumsum(self.lengths)
        self.origins = self.ends - self.lengths
        self.owners = np.repeat(np.arange(len(items), dtype=np.int32), self.lengths)
        self.shared, self.template = (
            self._marked(items[f"{kind}_edges"].combine_chunks()) for kind in ("shared", "template")
        )

    def depth(self, starts: Array, stops: Array) -> Array:
        """By position: the ranges that hold it."""
        size = len(self.owners) + 1
        change = np.bincount(starts, minlength=size) - np.bincount(stops, minlength=size)
        return np.cumsum(change[:-1])

    def total(self, marked: Array) -> Array:
        return np.add.reduceat(marked, self.origins, dtype=np.int64)

    def median(self, depth: Array, marked: Array) -> Array:
        """By item, over the marked positions that have any depth."""
        marked = marked & (depth > 0)
        counts, values = self.total(marked), depth[marked]
        values = np.append(values[np.lexsort((values, self.owners[marked]))], 0)
        return np.asarray(values[np.cumsum(counts) - counts + counts // 2] * (counts > 0))

    def _marked(self, lists: pa.Array) -> Array:
        edges = lists.flatten().to_numpy() + self.origins[pc.list_parent_indices(lists).to_numpy()]
        return self.depth(edges[::2], edges[1::2]) > 0


def before(marked: Array) -> Array:
    return np.concatenate([[0], np.cumsum(marked)])


class Pieces:
    """A piece is an item's matches that lie together in one document, or run on over rows."""

    def __init__(self, line: Line, m: dict[str, Array]) -> None:
        item, size = m["item"], m["stop"] - m["start"]
        gram = line.grams[item]
        self.starts, self.stops = m["start"] + line.origins[item], m["stop"] + line.origins[item]
        at_head, at_end = m["room_before"] <= gram // 2, m["room_after"] <= gram // 2
        gap = m["row_offset"][1:] - (m["row_offset"] + size)[:-1]
        undivided = np.minimum(m["room_after"][:-1], m["room_before"][1:]) >= np.minimum(
            gap, 2 * gram[1:]
        )
        is_close = gap <= np.maximum(gram[1:], (size[1:] + size[:-1]) // 2)
        runs_on = (at_end & m["cut_after"])[:-1] & (at_head & m["cut_before"])[1:]
        runs_on &= abs(self.starts[1:] - self.stops[:-1]) <= gram[1:]
        joins = np.where(np.diff(m["line"]) == 0, undivided & is_close, runs_on)
        opens = np.append(True, ~joins | (np.diff(item) != 0))
        self.of = np.cumsum(opens) - 1  # by match
        first = self.first = np.flatnonzero(opens)
        last = self.last = np.append(first[1:], len(item)) - 1
        self.item = item[first]
        self.low = np.minimum.reduceat(self.starts, first)
        self.high = np.maximum.reduceat(self.stops, first)
        # Open: its row or document ends before the item does, so the rest may lie elsewhere.
        self.open_low = at_head[first] & (m["start"][first] > 0)
        self.open_high = at_end[last] & (m["stop"][last] < line.lengths[self.item])
        self._order = order = np.lexsort((self.starts, self.of))
        apart = self.of * (len(line.owners) + 1)
        reached = np.append(0, np.maximum.accumulate(self.stops[order] + apart)[:-1]) - apart
        self._new_from = np.clip(reached, self.starts[order], self.stops[order])

    def covered(self, marked: Array) -> Array:
        """By piece: the marked positions that it holds, each once."""
        counts = before(marked)
        new = counts[self.stops[self._order]] - counts[self._new_from]
        return np.add.reduceat(new, self.first)
