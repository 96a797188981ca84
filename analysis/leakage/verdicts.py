"""Judges items by their matches. docs/heldout.md has the rules."""

from typing import Any

import numpy as np

from exposure.kernels import Array

from .pieces import Line, Pieces, before

_NEAR, _MOST, _PARTIAL = 0.8, 0.5, 0.2
_LONG = 8  # grams: so much in one place is no stock phrase
_COMMON = 4  # different surroundings that make text common in the training data


class Judge:
    def __init__(self, line: Line, matches: dict[str, Array], is_stream: bool) -> None:
        self._line, self._m, self._is_stream = line, matches, is_stream
        self._pieces = Pieces(line, matches)

    def verdicts(self, targets: dict[str, Array] | None) -> dict[int, dict[str, Any]]:
        """With `targets`, only what was in the loss is counted."""
        line, p, m = self._line, self._pieces, self._m
        own, telling = ~line.shared, ~line.template & ~self._common()
        rare = own & telling
        rare |= own & (line.total(rare) < line.grams)[line.owners]
        # A phrase is not the item, even where it is all that tells the item from its siblings.
        phrase = np.minimum(_MOST * line.total(telling), 2 * line.grams)
        near, counted = self._copies(rare, np.maximum(self._needed(rare), phrase))
        second, others = self._copies(telling, self._needed(telling))
        counted = np.where(near[p.item], counted, others)
        judged = np.where(near[line.owners], rare, telling)
        near |= second

        faithful = ((m["start"] == 0) | (m["room_before"] == 0)) & (
            (m["stop"] == m["length"]) | (m["room_after"] == 0)
        )
        edited = np.bincount(m["item"], counted[p.of] & ~faithful, len(near)) > 0
        depth = self._depth(faithful)
        exact = line.total(depth > 0) == line.lengths
        if self._is_stream:
            exact |= self._whole_but_for_cuts(faithful, depth > 0, telling, near) & ~edited
        only_exact = exact & ~near
        judged |= only_exact[line.owners]
        judged &= ~(only_exact & (line.total(own) > 0))[line.owners] | own
        has_faithful = np.logical_or.reduceat(faithful, p.first)
        counted |= exact[p.item] & has_faithful & (p.covered(judged) > 0)

        leaked = near | exact
        least = np.clip(_PARTIAL * line.total(telling), 2 * line.grams, _LONG * line.grams)
        partial, others = self._copies(telling, least)
        # Common text is no leak. Where it is most of the item, it may be a much-quoted question.
        most = np.maximum(_MOST * line.total(~line.template), 2 * line.grams)
        quoted, quotes = self._copies(~line.template, most)
        judged |= (~partial & ~leaked)[line.owners] & ~line.template
        partial, others = partial | quoted, np.where(partial[p.item], others, quotes)
        counted = np.where(leaked[p.item], counted, others)[p.of]
        covered = self._depth(counted) > 0
        covered |= exact[line.owners] & (depth > 0)
        if targets is not None:
            ids = targets["id"][kept := counted[targets["id"]]]
            low, high = (targets[e][kept] + line.origins[m["item"][ids]] for e in ("start", "stop"))
            covered, in_loss = line.depth(low, high) > 0, np.bincount(ids, None, len(counted)) > 0
            counted &= np.logical_or.reduceat(in_loss, p.first)[p.of]
        else:
            in_loss = counted
        tokens, times = line.total(covered), line.median(self._depth(counted), judged)
        found: dict[int, dict[str, Any]] = {
            item: {
                "kind": "exact" if exact[item] else "near" if near[item] else "partial",
                "tokens": int(tokens[item]),
                "share": float(tokens[item] / line.lengths[item]),
                "times": max(int(times[item]), 1),
                "steps": [],
            }
            for item in np.flatnonzero((leaked | partial) & (tokens > 0)).tolist()
        }
        for item, step in np.unique(np.stack([m["item"], m["step"]], 1)[in_loss], axis=0).tolist():
            found[item]["steps"].append(step)
        return found

    def _depth(self, chosen: Array) -> Array:
        return self._line.depth(self._pieces.starts[chosen], self._pieces.stops[chosen])

    def _needed(self, marked: Array) -> Array:
        size, gram = self._line.total(marked), self._line.grams
        share = np.minimum(_NEAR * size, np.maximum(_MOST * size, _LONG * gram))
        return np.asarray(np.maximum(share, np.clip(size - 1, gram, 1.5 * gram)))

    def _copies(self, marked: Array, needed: Array) -> tuple[Array, Array]:
        """The items with so many marked tokens in one copy, whole or cut, and those pieces."""
        line, p, m = self._line, self._pieces, self._m
        counts, slack = before(marked), line.grams[p.item] // 2
        origins, ends = line.origins[p.item], line.ends[p.item]
        heads = p.open_low | (counts[p.low] - counts[origins] <= slack)
        tails = p.open_high | (counts[ends] - counts[p.high] <= slack)
        cut = heads & tails & (p.open_low | p.open_high)
        if self._is_stream:  # a piece with one loose end counts if another takes up at its cut
            later = line.depth(p.low[p.open_low], p.high[p.open_low]) > 0
            sooner = line.depth(p.low[p.open_high], p.high[p.open_high]) > 0
            after, ahead = (p.high + slack).clip(0, ends - 1), (p.low - slack - 1).clip(origins)
            cut |= p.open_high & m["cut_after"][p.last] & later[after]
            cut |= p.open_low & m["cut_before"][p.first] & sooner[ahead]
        held = p.covered(marked)
        pooled = line.total((self._depth(cut[p.of]) > 0) & marked) >= needed
        counted = (held >= needed[p.item]) | (cut & pooled[p.item] & (held > 0))
        return np.bincount(p.item, counted, len(needed)) > 0, counted

    def _common(self) -> Array:
        """Positions that the run saw in many surroundings, each without the rest of their item."""
        line, p, m = self._line, self._pieces, self._m
        counts, gram = before(~line.template), line.grams[p.item]
        origins, ends = line.origins[p.item], line.ends[p.item]
        # Each row is a hole beside a match: its piece, and the hash of the text that stands there.
        inside = np.flatnonzero(np.diff(p.of) == 0)
        inside = inside[
            counts[p.starts[inside + 1]] - counts[p.stops[inside]] >= gram[p.of[inside]]
        ]
        low = ~p.open_low & (counts[p.low] - counts[origins] >= gram)
        high = ~p.open_high & (counts[ends] - counts[p.high] >= gram)
        common = np.zeros(len(line.owners), bool)
        for side, at in (("before", p.first[low]), ("after", np.append(p.last[high], inside))):
            if self._is_stream:  # the same text, cut at other places, would hash differently
                at = at[~m[f"cut_{side}"][at]]
            piece = p.of[at]
            starts = np.where(p.open_low, origins, p.low)[piece]
            stops = np.where(p.open_high, ends, p.high)[piece]
            edge = (p.starts if side == "before" else p.stops)[at]
            once = np.unique(edge << 16 | m[f"text_{side}"][at], return_index=True)[1]
            once = once[np.unique(piece[once], return_index=True)[1]]
            common |= line.depth(starts[once], stops[once]) >= _COMMON
        return common & (line.depth(p.starts, p.stops) >= _COMMON)

    def _whole_but_for_cuts(
        self, faithful: Array, seen: Array, telling: Array, near: Array
    ) -> Array:
        """An end that a row's edge cut off cannot be recognised if it holds no seed."""
        line, m = self._line, self._m
        item, count = m["item"], len(near)
        heads = m["cut_before"] & (m["start"] < (line.first_seeds + line.grams)[item])
        tails = m["cut_after"] & (m["stop"] > line.last_seeds[item])
        low, high = line.lengths.copy(), np.zeros(count, np.int64)
        begins, ends = faithful & (heads | (m["start"] == 0)), tails | (m["stop"] == m["length"])
        np.minimum.at(low, item[begins], m["start"][begins])
        np.maximum.at(high, item[faithful & ends], m["stop"][faithful & ends])
        holes = before(~seen & ~line.template)
        is_whole = (low < high) & (holes[line.origins + high] == holes[line.origins + low])
        return np.asarray(is_whole & (near | (line.total(seen & telling) >= 1.5 * line.grams)))
