"""Decides, in the corpus's order, whether each unit joins a cluster or begins one.

A unit joins only if its exact similarity to a member reaches the threshold, and that to the
cluster's first unit reaches the floor. Jaccard distance is a metric, so the floor bounds how far
apart any two members are. The work for one unit is bounded, so time is linear in any bucket.
"""

import math
from typing import NamedTuple

import numpy as np

from ..corpus.layout import Record
from ..kernels import Array, inner, kernel
from .links import NO_LINK
from .settings import Settings
from .shingles import content_of, jaccard
from .signatures import SKETCH_BITS, differences

REACH = 16  # earlier members of each bucket that a unit is compared with, by sketch
TRIES = 8  # clusters that it is then compared with exactly
_SLACK, _FLOOR = 0.05, 0.75  # two units at 0.75 from a third are at 0.5 or more
_CLUSTER, _DIFFERENCES, _NEAREST = range(3)  # the columns of a shortlist


class Rule(NamedTuple):
    threshold: float
    floor: float
    shingle: int
    plausible: int  # the most differences of two sketches that a pair at the threshold may show
    close: int  # and that a pair halfway from there to equal usually does

    @classmethod
    def of(cls, settings: Settings) -> "Rule":
        def most_differences(similarity: float, deviations: float) -> int:
            chance = (1 - similarity) * (1 - 2.0**-SKETCH_BITS)
            mean = settings.permutations * chance
            return math.ceil(mean + deviations * math.sqrt(mean * (1 - chance)))

        threshold = settings.threshold
        plausible, close = most_differences(threshold, 4), most_differences((1 + threshold) / 2, 1)
        floor = min(threshold, max(round(threshold - _SLACK, 9), _FLOOR))
        return cls(threshold, floor, settings.shingle, plausible, close)


class Decisions(NamedTuple):
    """By document."""

    clusters: Array  # the first unit of its cluster
    similarities: Array  # to that unit
    members: Array  # of the cluster that it began

    @classmethod
    def blank(cls, documents: int) -> "Decisions":
        numbers = np.arange(documents, dtype=np.int32)
        return cls(numbers, np.ones(documents), np.ones(documents, np.int32))


@kernel
def decide(
    index: Record, units: Array, links: Array, sketches: Array, rule: Rule, made: Decisions
) -> int:
    """Decides `units`, which ascend, once all that they link to are decided.

    Returns how many began a cluster with candidates left untried.
    """
    clusters, similarities, members = made
    shortlist, crowded = np.empty((TRIES + 1, 3), np.int64), 0
    met = np.full(1024, -1, np.int64)  # neighbours recur from band to band
    for unit in units:
        listed, cut_short = 0, False
        for band in range(len(links)):
            other, steps = links[band, unit], 0
            while other != NO_LINK and steps < REACH:
                pair = unit << 32 | other
                if met[other & 1023] != pair:
                    met[other & 1023] = pair
                    apart = differences(sketches, unit, other)
                    if apart <= rule.plausible:
                        listed = _note(shortlist, listed, clusters[other], apart, other)
                other, steps = links[band, other], steps + 1
            cut_short |= other != NO_LINK
        for left in range(min(listed, TRIES), 0, -1):
            cluster, nearest = _take_best(shortlist, left, members, rule.close)
            content = content_of(index, unit)
            similarity = best = jaccard(content, content_of(index, cluster), rule.shingle)
            if rule.floor <= similarity < rule.threshold and nearest != cluster:
                best = jaccard(content, content_of(index, nearest), rule.shingle)
            if best >= rule.threshold:
                clusters[unit], similarities[unit] = cluster, similarity
                members[cluster] += 1
                break
        else:
            crowded += listed > TRIES or (cut_short and listed > 0)
    return crowded


@inner
def _note(shortlist: Array, listed: int, cluster: int, apart: int, member: int) -> int:
    """Keeps the clusters with the nearest members, nearest first. Returns how many there are."""
    place = 0
    while place < listed and shortlist[place, _CLUSTER] != cluster:
        place += 1
    if place == listed:
        place, listed = min(place, TRIES), min(listed + 1, TRIES + 1)  # the last row is overflow
    elif shortlist[place, _DIFFERENCES] <= apart:
        return listed
    while place and shortlist[place - 1, _DIFFERENCES] > apart:
        _move(shortlist, place - 1, place)
        place -= 1
    shortlist[place, _CLUSTER], shortlist[place, _DIFFERENCES] = cluster, apart
    shortlist[place, _NEAREST] = member
    return listed


@inner
def _take_best(shortlist: Array, left: int, members: Array, close: int) -> tuple[int, int]:
    """A close neighbour's cluster keeps a pair together. Else the largest keeps a family whole."""
    best, highest = 0, -1
    for place in range(left):
        is_close = shortlist[place, _DIFFERENCES] <= close
        rank = (is_close << 32) + members[shortlist[place, _CLUSTER]]
        if rank > highest:
            best, highest = place, rank
    taken = shortlist[best, _CLUSTER], shortlist[best, _NEAREST]
    for place in range(best, left - 1):
        _move(shortlist, place + 1, place)
    return taken


@inner
def _move(shortlist: Array, source: int, target: int) -> None:
    for column in range(shortlist.shape[1]):
        shortlist[target, column] = shortlist[source, column]
