"""The kernels that pass over the corpus while it is indexed."""

import numpy as np

from ..hashing import token_term
from ..kernels import Array, kernel
from ..memory import int32_at, int64_at
from .keys import ROLL, WINDOW, content_key, edge_keys, gram_order, roll_power, seed_key, seed_span
from .layout import BEGINS, ENDS, FOLLOWED, PRECEDED, ROLE_SLOTS, Record
from .texts import stored_token, text_of, token_of

_BLOCK = 4096


@kernel
def survey(index: Record, first: int, hashes: Array) -> tuple[Array, Array, Array]:
    """Fills in the hashes of documents from `first` on. Returns their keys and sizes, and roles."""
    keys, sizes = np.empty(len(hashes), np.uint64), np.empty(len(hashes), np.int64)
    # Kept apart, so that the loop over all tokens only stores.
    roles, inside = np.zeros(ROLE_SLOTS, np.uint8), np.zeros(ROLE_SLOTS, np.uint8)
    slot = np.uint64(ROLE_SLOTS - 1)
    for i in range(len(hashes)):
        text = text_of(index, first + i)
        keys[i] = hashes[i] = content_key(text.address, text.width, text.body)
        sizes[i] = text.size
        if text.size > text.body:
            hashes[i] += token_term(index.closer, text.body)
        for position in range(1, text.size - 1):
            inside[np.uint64(stored_token(text.address, text.width, position)) & slot] = 1
        if text.size:
            roles[np.uint64(token_of(text, 0)) & slot] |= BEGINS | FOLLOWED * (text.size > 1)
            last = token_of(text, text.size - 1)
            roles[np.uint64(last) & slot] |= ENDS | PRECEDED * (text.size > 1)
        if text.body:
            roles[np.uint64(token_of(text, text.body - 1)) & slot] |= ENDS
    for token in range(ROLE_SLOTS):
        roles[token] |= inside[token] * (FOLLOWED | PRECEDED)
    return keys, sizes, roles


@kernel
def mark_copies(entries: Array, value_bits: int, hashes: Array, origins: Array) -> Array:
    """Fills in `origins` for one sorted part of the table by content. Returns its first copies."""
    firsts = np.empty(len(entries), np.uint64)
    values = np.uint64((1 << value_bits) - 1)
    count = run = 0
    for entry in entries:
        if count and (firsts[count - 1] ^ entry) > values:
            run = count
        document = entry & values
        for earlier in range(run, count):
            origin = firsts[earlier] & values
            if hashes[origin] == hashes[document]:
                origins[document] = origin
                origins[origin] -= 1
                break
        else:
            origins[document] = -1
            firsts[count] = entry
            count += 1
    return firsts[:count]


@kernel
def edges(index: Record, documents: Array) -> Array:
    """The keys of the documents' heads, and of their tails."""
    keys = np.empty((2, len(documents)), np.uint64)
    for i in range(len(documents)):
        text = text_of(index, documents[i])
        keys[0, i] = edge_keys(text.address, text.width, text.body, False)[0]
        keys[1, i] = edge_keys(text.address, text.width, text.body, True)[0]
    return keys


@kernel
def seeds(index: Record, document: int, first: int, stop: int) -> tuple[Array, Array]:
    """Keys and positions of the seeds of all windows that begin from `first` to before `stop`."""
    # Room for the worst case, of which only the pages written to take memory.
    keys, positions = np.empty(stop - first, np.uint64), np.empty(stop - first, np.int64)
    orders = np.empty(_BLOCK + WINDOW, np.uint64)
    gram, power, count = index.gram, roll_power(index.gram), 0
    while document < index.documents and int64_at(index.starts, document) < stop:
        text, start = text_of(index, document), int64_at(index.starts, document)
        end = min(stop - start, text.stored - seed_span(index) + 1)
        is_first_copy = int32_at(index.origins, document) < 0
        for block in range(max(first - start, 0), end if is_first_copy else 0, _BLOCK):
            windows = min(_BLOCK, end - block)
            address, rolled = text.address + block * text.width, np.uint64(0)
            for i in range(gram - 1):
                rolled = rolled * ROLL + np.uint64(stored_token(address, text.width, i))
            leaving = np.uint64(0)
            for i in range(windows + WINDOW - 1):
                entering = np.uint64(stored_token(address, text.width, i + gram - 1))
                rolled = rolled * ROLL + (entering - leaving * power)
                leaving = np.uint64(stored_token(address, text.width, i))
                orders[i] = gram_order(rolled)
            least, order = -1, np.uint64(0)
            for window in range(windows):
                newest = window + WINDOW - 1
                if least < window:
                    # The last of equal hashes, so that a run of one token has few seeds.
                    least, order = window, orders[window]
                    for i in range(window + 1, newest + 1):
                        lower = orders[np.uint64(i)] <= order
                        least, order = i if lower else least, min(order, orders[np.uint64(i)])
                elif orders[np.uint64(newest)] < order:
                    least, order = newest, orders[newest]
                else:
                    continue
                keys[count], positions[count] = seed_key(order), start + block + least
                count += 1
        document += 1
    return keys[:count], positions[:count]
