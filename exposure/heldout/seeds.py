"""The grams by which held-out items are recognised, and which of their tokens they share."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..corpus.keys import ROLL, gram_order, roll_power
from ..kernels import Array, inner, kernel
from ..ledger.heldout_columns import ITEM_COLUMNS
from .items import BREAK, Items

MOST_SHARERS = 16  # a gram in more items is a template. This bounds the work for each token.
_MOST_ANCHORS = 64  # items with nothing but templates, that one gram may stand for
_GRAM, _LONGEST_GRAM, _SMALL_VOCABULARY, _GRAM_BITS = 8, 48, 512, 96
_SEEDS_A_WORD = 4  # of the sieve, at most: about one clean token in 50 then passes it


class Seeds(NamedTuple):
    tokens: Array
    edges: Array
    telling: Array  # by position: the tokens before it that are in no template
    keys: Array  # sorted. An item that is shorter than a gram has the key of all its tokens.
    places: Array
    owners: Array
    buckets: Array  # by a key's top bits: the first such key
    sieve: Array  # two bits for each key, in one word
    shift: int  # leaves a key's top bits
    delimiters: Array
    gram: int
    has_short: bool


def plant(items: Items) -> tuple[Seeds, pa.Table]:
    """The look-up table, and the ledger's `heldout_items`. Of equal items the first is sought."""
    tokens, edges, gram = items.tokens, items.edges, _gram_size(items.tokens)
    lengths = np.diff(edges)
    _, firsts, twins = np.unique(items.hashes, return_index=True, return_inverse=True)
    keys, places, owners, varied = _grams(tokens, edges, np.sort(firsts), gram)
    order = np.argsort(keys, kind="stable")
    keys, places, owners, varied = keys[order], places[order], owners[order], varied[order]

    new_key = _changes(keys)
    group, once = np.cumsum(new_key) - 1, new_key | _changes(owners)
    sharers = np.bincount(group[once])[group]
    sets = pa.array(items.sets).dictionary_encode().indices.to_numpy()
    peers = np.bincount(sets[firsts], minlength=sets.max() + 1)[sets][owners]
    is_template = (sharers > MOST_SHARERS) | (sharers > np.maximum(peers // 2, 1))
    chosen = once & varied & ~is_template
    chosen[_anchors(owners, group, sharers, once, chosen, len(lengths))] = True

    templates = _covered(places[is_template], gram, len(tokens))
    shared = _covered(places[sharers > 1], gram, len(tokens))
    keys, places, owners = keys[chosen], places[chosen], owners[chosen]
    bits = max(len(keys) // _SEEDS_A_WORD, 1 << 10).bit_length()
    seeds = Seeds(
        tokens,
        edges,
        np.concatenate([[0], np.cumsum(~templates)]).astype(np.int32),
        keys,
        places,
        owners,
        *_directory(keys, 64 - bits),
        64 - bits,
        np.array([*items.special_ids, _closer(items)], np.int32),
        gram,
        bool(((lengths > 0) & (lengths < gram)).any()),
    )
    first_seed, last_seed = np.full(len(lengths), len(tokens)), np.full(len(lengths), -1)
    np.minimum.at(first_seed, owners, places - edges[owners])
    np.maximum.at(last_seed, owners, places - edges[owners])
    sought = firsts[twins]
    columns = [
        np.arange(len(lengths)),
        items.sets,
        items.names,
        items.hashes,
        lengths,
        np.full(len(lengths), gram),
        np.minimum(first_seed, last_seed)[sought],
        last_seed[sought],
        _run_edges(shared, edges).take(sought),
        _run_edges(templates, edges).take(sought),
    ]
    return seeds, pa.table(columns, schema=pa.schema(ITEM_COLUMNS))


def _gram_size(tokens: Array) -> int:
    """Bytes and letters say less than subwords, so that more of them are needed."""
    if tokens.max(initial=0) >= _SMALL_VOCABULARY or not len(tokens):
        return _GRAM
    counts = np.bincount(tokens)
    shares = counts[counts > 0] / len(tokens)
    entropy = max(float(-np.dot(shares, np.log2(shares))), 1.0)
    return min(max(math.ceil(_GRAM_BITS / entropy), _GRAM), _LONGEST_GRAM)


def _closer(items: Items) -> int:
    """An EOS that nobody named. It may be a mere full stop, so it stays a part of the items."""
    last = items.tokens[items.edges[1:][np.diff(items.edges) > 0] - 1]
    if len(items.special_ids) > 1 or len(last) < 2 or (last != last[0]).any():
        return BREAK
    return int(last[0]) if np.count_nonzero(items.tokens == last[0]) == len(last) else BREAK


def _anchors(
    owners: Array, group: Array, sharers: Array, once: Array, chosen: Array, count: int
) -> Array:
    """The rarest gram of each item that has no seed, so that an exact copy is still found."""
    lacking = np.flatnonzero(once & (np.bincount(owners[chosen], minlength=count) == 0)[owners])
    lacking = lacking[np.lexsort((sharers[lacking], owners[lacking]))]
    rarest = lacking[_changes(owners[lacking])]
    return np.asarray(rarest[np.bincount(group[rarest])[group[rarest]] <= _MOST_ANCHORS])


def _changes(values: Array) -> Array:
    return np.concatenate([np.ones(min(len(values), 1), bool), values[1:] != values[:-1]])


def _covered(places: Array, gram: int, size: int) -> Array:
    change = np.zeros(size + gram, np.int8)  # a place has one gram, so at most `gram` overlap
    change[places] = 1
    change[places + gram] -= 1
    return np.cumsum(change[:size], dtype=np.int8) > 0


def _run_edges(marked: Array, edges: Array) -> pa.Array:
    """For each item, the start and stop of each run of marked tokens, in turn."""
    opens = np.zeros(len(marked) + 1, bool)
    opens[edges] = True
    opens[1:-1] |= marked[1:] != marked[:-1]
    starts, stops = np.flatnonzero(opens[:-1] & marked), np.flatnonzero(opens[1:] & marked) + 1
    origins = edges[np.searchsorted(edges, starts, "right") - 1]
    values = np.column_stack([starts - origins, stops - origins]).ravel().astype(np.int32)
    return pa.ListArray.from_arrays(2 * np.searchsorted(starts, edges).astype(np.int32), values)


@inner
def rolled_on(rolled: np.uint64, token: int) -> np.uint64:
    return rolled * ROLL + np.uint64(token + 1)


@inner
def sieve_bits(key: np.uint64) -> np.uint64:
    one, low = np.uint64(1), np.uint64(63)
    return one << (key >> np.uint64(20) & low) | one << (key >> np.uint64(26) & low)


@kernel
def _grams(
    tokens: Array, edges: Array, items: Array, gram: int
) -> tuple[Array, Array, Array, Array]:
    keys, varied = np.empty(len(tokens), np.uint64), np.empty(len(tokens), np.bool_)
    places, owners = np.empty(len(tokens), np.int32), np.empty(len(tokens), np.int32)
    count, power = 0, roll_power(gram)
    for item in items:
        own, rolled, repeats = tokens[edges[item] : edges[item + 1]], np.uint64(0), 0
        for i in range(len(own)):
            rolled = rolled_on(rolled, own[i])
            repeats += i > 0 and own[i] == own[i - 1]
            if i >= gram:
                rolled -= np.uint64(own[i - gram] + 1) * power
                repeats -= own[i - gram] == own[i - gram + 1]
            if i >= min(gram, len(own)) - 1:
                keys[count], owners[count] = gram_order(rolled), item
                places[count] = edges[item] + max(i + 1 - gram, 0)
                varied[count] = 2 * repeats < gram  # not mostly indentation, or a ruled line
                count += 1
    return keys[:count], places[:count], owners[:count], varied[:count]


@kernel
def _directory(keys: Array, shift: int) -> tuple[Array, Array]:
    size = 1 << 64 - shift
    buckets, sieve = np.zeros(size + 1, np.int32), np.zeros(size, np.uint64)
    for key in keys:
        word = int(np.int64(key >> np.uint64(shift)))
        buckets[word + 1] += 1
        sieve[word] |= sieve_bits(key)
    for word in range(size):
        buckets[word + 1] += buckets[word]
    return buckets, sieve
