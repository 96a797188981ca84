"""LSH buckets as chains: each unit points to the one before it that has the same key in a band.

A bucket of any size thus takes four bytes a member, and no pairs are ever listed.
"""

import numpy as np

from ..kernels import Array, inner, kernel

NO_LINK = -1


def link_band(band: Array, signed: Array) -> None:
    """Replaces one band's keys, by document, with links. Only the `signed` have keys."""
    entries = _entries(band, signed)
    entries.sort()
    _chain(entries, band)


@kernel
def _entries(keys: Array, signed: Array) -> Array:
    entries, count = np.empty(len(keys), np.int64), 0
    for document in range(len(keys)):
        entries[count] = np.int64(keys[document]) << 32 | document
        count += signed[document]
    return entries[:count]


@kernel
def _chain(entries: Array, links: Array) -> None:
    links[:] = NO_LINK
    for i in range(1, len(entries)):
        if entries[i] >> 32 == entries[i - 1] >> 32:
            links[entries[i] & 0xFFFFFFFF] = entries[i - 1] & 0xFFFFFFFF


@inner
def _root(parents: Array, unit: int) -> int:
    while parents[unit] != unit:
        parents[unit] = parents[parents[unit]]
        unit = parents[unit]
    return unit


@kernel
def components(links: Array) -> Array:
    """For each document, the first that any path of links joins it to.

    These are not clusters. They show which parts of the corpus can be decided apart.
    """
    parents = np.arange(links.shape[1]).astype(np.int32)
    for band in links:
        for unit in range(len(band)):
            if band[unit] != NO_LINK:
                one, other = _root(parents, unit), _root(parents, band[unit])
                parents[max(one, other)] = min(one, other)
    for unit in range(len(parents)):
        parents[unit] = parents[parents[unit]]
    return parents
