"""Finds held-out items in a text: a gram that passes the sieve is followed over small edits.

A match is a run of equal tokens. A chain is the matches that were reached from one seed.
"""

import numpy as np

from ..corpus.keys import gram_order, roll_power
from ..kernels import Array, inner, kernel
from .seeds import Seeds, rolled_on, sieve_bits

# The columns of a match. AT is its position in the text, and PLACE in the items' tokens.
CHAIN, ITEM, AT, PLACE, SIZE = range(5)


@kernel
def sift(text: Array, sieve: Array, shift: int, gram: int) -> tuple[Array, Array]:
    """The positions and keys of the grams that may be seeds. Clean text costs little else."""
    grams = max(len(text) - gram + 1, 0)
    positions, keys = np.empty(grams, np.int64), np.empty(grams, np.uint64)
    rolled, power, count = np.uint64(0), roll_power(gram - 1), np.uint64(0)
    for i in range(gram - 1 if grams else 0):
        rolled = rolled_on(rolled, text[i])
    entering = text[gram - 1 :]
    # Hashing apart from testing keeps each loop short, and so more reads of the sieve in flight.
    for first in range(0, grams, 1024):
        size = min(1024, grams - first)
        hashed = keys[np.int64(count) :]
        for i in range(size):
            rolled = rolled_on(rolled, entering[np.uint64(first + i)])
            hashed[i] = gram_order(rolled)
            rolled -= np.uint64(text[np.uint64(first + i)] + 1) * power
        for i in range(size):
            key = hashed[i]
            bits = sieve_bits(key)
            if sieve[key >> np.uint64(shift)] & bits == bits:
                positions[count], keys[count] = first + i, key
                count += np.uint64(1)
    return positions[: np.int64(count)], keys[: np.int64(count)]


@kernel
def follow(
    seeds: Seeds, text: Array, positions: Array, keys: Array, reached: Array, clock: int
) -> Array:
    """`reached` is, by item, where its last chain ended, on a clock that runs on between texts."""
    found, count, gram = np.empty((64, 5), np.int64), int(np.int64(0)), seeds.gram
    for i in range(len(keys)):
        word = np.int64(keys[i] >> np.uint64(seeds.shift))
        for entry in range(seeds.buckets[word], seeds.buckets[word + 1]):
            if seeds.keys[entry] != keys[i]:
                continue
            item, at = int(np.int64(seeds.owners[entry])), positions[i]
            if clock + at + gram <= reached[item]:
                continue
            place = int(np.int64(seeds.places[entry]))
            first, stop = seeds.edges[item], seeds.edges[item + 1]
            if _agreement(seeds.tokens, text, place, at, 1, min(stop, place + gram)) < gram:
                continue
            # A chain's matches each take up at least half a gram, but for the two outermost.
            room = count + (stop - first) // (gram // 2) + 4
            if room > len(found):
                found = _grown(found, count, 2 * room)
            floor = max(reached[item] - clock, 0)
            count += _chain(seeds, text, found[count:], count, item, place, at, floor)
            last = found[count - 1]
            is_done = last[PLACE] + last[SIZE] == stop  # then the next copy may not overlap it
            reached[item] = clock + last[AT] + last[SIZE] + (gram - 1) * is_done
    return found[:count]


@kernel
def whole_documents(seeds: Seeds, text: Array, edges: Array, first: int) -> Array:
    """Matches of the items that are shorter than a gram, which mean nothing within other text."""
    found, count = np.empty((16, 5), np.int64), int(np.int64(0))
    divides = np.zeros(len(text) + 1, np.uint8)  # 1: a document may end here; 2: or begin
    for delimiter in seeds.delimiters:
        for at in range(first, len(text)):
            divides[at] |= text[at] == delimiter
    for at in range(len(text), first, -1):
        divides[at] |= 3 * (divides[at - 1] & 1)
    for edge in edges:
        divides[edge] = 3
    for at in range(first, len(text)):
        if divides[at] < 2:
            continue
        rolled = np.uint64(0)
        for size in range(1, min(seeds.gram, len(text) - at + 1)):
            rolled = rolled_on(rolled, text[at + size - 1])
            if not divides[at + size]:
                continue
            key = gram_order(rolled)
            word = np.int64(key >> np.uint64(seeds.shift))
            for entry in range(seeds.buckets[word], seeds.buckets[word + 1]):
                if seeds.keys[entry] != key:
                    continue
                item = int(np.int64(seeds.owners[entry]))
                place, stop = seeds.edges[item], seeds.edges[item + 1]
                if _agreement(seeds.tokens, text, place, at, 1, stop) == stop - place == size:
                    if count == len(found):
                        found = _grown(found, count, 2 * count)
                    _put(found, count, count, item, at, place, size)
                    count += 1
    return found[:count]


@kernel
def _grown(found: Array, count: int, size: int) -> Array:
    larger = np.empty((size, found.shape[1]), np.int64)
    for i in range(count):
        for column in range(found.shape[1]):
            larger[i, column] = found[i, column]
    return larger


@inner
def is_delimiter(delimiters: Array, token: int) -> bool:
    found = False
    for i in range(len(delimiters)):
        found |= delimiters[i] == token
    return found


@inner
def _chain(
    seeds: Seeds, text: Array, found: Array, chain: int, item: int, place: int, at: int, floor: int
) -> int:
    """Writes the matches through a seed, back to `floor`, in the text's order. Counts them."""
    first, stop, count = seeds.edges[item], seeds.edges[item + 1], int(np.int64(0))
    for step in (-1, 1):
        while place >= 0:
            back = _agreement(seeds.tokens, text, place - 1, at - 1, -1, first - 1)
            size = back + _agreement(seeds.tokens, text, place, at, 1, stop)
            place, at = place - back, at - back
            _put(found, count, chain, item, at, place, size)
            count += 1
            if step > 0:
                place, at = _rejoin(seeds, text, place + size, at + size, step, stop)
            elif at > floor:
                place, at = _rejoin(seeds, text, place - 1, at - 1, step, first - 1)
            else:
                break
        if step < 0:
            for i in range(count // 2):
                for column in range(AT, SIZE + 1):
                    low, high = found[i, column], found[count - 1 - i, column]
                    found[i, column], found[count - 1 - i, column] = high, low
            count -= 1  # the seed's own match, from which the way forward begins
            place, at = found[count, PLACE], found[count, AT]
    return int(count)


@inner
def _rejoin(seeds: Seeds, text: Array, place: int, at: int, step: int, end: int) -> tuple[int, int]:
    """Where item and text next agree, having each skipped at most a gram. -1 if they do not."""
    left, enough, reach = (end - place) * step, seeds.gram // 2, 0
    while reach <= seeds.gram and 0 <= at + reach * step < len(text):
        reach += 1
        if is_delimiter(seeds.delimiters, text[at + (reach - 1) * step]):
            break
    for skipped in range(1, 2 * seeds.gram + 1):
        for in_text in range(max(skipped - min(seeds.gram, left - 1), 0), min(skipped + 1, reach)):
            in_item = skipped - in_text
            there, here = place + in_item * step, at + in_text * step
            if seeds.tokens[there] != text[here]:
                continue
            size = _agreement(seeds.tokens, text, there, here, step, end)
            # Near the item's end there is no room for more evidence than one edit and the rest.
            if size == left - in_item and max(in_item, in_text) <= size:
                return there, here
            if size >= enough and not is_uniform(text, here, step, size):
                return there, here
    return -1, -1


@inner
def is_uniform(text: Array, at: int, step: int, size: int) -> bool:
    same = 1
    while same < size and text[at + same * step] == text[at]:
        same += 1
    return same >= size


@inner
def _agreement(tokens: Array, text: Array, place: int, at: int, step: int, end: int) -> int:
    most, size = min((end - place) * step, len(text) - at if step > 0 else at + 1), 0
    while size < most and tokens[place + size * step] == text[at + size * step]:
        size += 1
    return size


@inner
def _put(found: Array, row: int, chain: int, item: int, at: int, place: int, size: int) -> None:
    found[row, CHAIN], found[row, ITEM], found[row, AT] = chain, item, at
    found[row, PLACE], found[row, SIZE] = place, size
