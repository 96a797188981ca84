"""Clusters an index in three stages: by range of documents, by band, and by group of components.

The tasks of a stage write to separate places, so the result does not depend on how they are
divided or where they run.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..corpus.parallel import CORES, in_order
from ..corpus.publishing import add_clusters, draft_beside
from ..corpus.stored import CLUSTERS, Description, MappedIndex
from ..corpus.tables import Progress, document_ranges, zeros_on_disk
from ..kernels import Array
from .deciding import Decisions, Rule, decide
from .links import components, link_band
from .settings import Settings
from .shingles import contents_of
from .signatures import condense, sign, sketch_words
from .stored import write_clusters

_TOKENS_A_TASK, _VALUES_A_TASK = 1 << 22, 1 << 20
_UNITS_A_CALL = 1 << 13  # between which an interrupt is heard
_BANDS_AT_ONCE = 4  # each takes eight bytes a document


class Spill(NamedTuple):
    """By document. The large ones are files."""

    bands: Array  # keys, and then links
    sketches: Array
    signed: Array  # false for exact copies and empty documents
    sizes: Array  # 0 for exact copies

    @classmethod
    def create(cls, folder: Path, documents: int, settings: Settings) -> "Spill":
        words = sketch_words(settings.permutations)
        bands = zeros_on_disk(folder / "bands", np.int32, settings.bands * documents)
        sketches = zeros_on_disk(folder / "sketches", np.uint64, documents * words)
        return cls(
            bands.reshape(-1, documents),
            sketches.reshape(documents, -1),
            np.zeros(documents, np.bool_),
            np.zeros(documents, np.int64),
        )


def cluster_index(
    folder: Path,
    description: Description,
    index: MappedIndex,
    settings: Settings,
    progress: Progress,
) -> None:
    with draft_beside(folder / CLUSTERS) as draft:
        spill = Spill.create(draft, description["documents"], settings)
        _sign_all(index, settings, spill, progress)
        with ThreadPoolExecutor(min(CORES, _BANDS_AT_ONCE)) as pool:
            linked = in_order(pool, lambda band: link_band(band, spill.signed), spill.bands)
            for done, _ in enumerate(linked, 1):
                progress("Sorting bands", done, settings.bands)
        made, crowded = _decide_all(index, settings, spill, progress)
        write_clusters(draft / CLUSTERS, description["hash"], settings, made, spill.sizes, crowded)
        add_clusters(draft / CLUSTERS, folder, description)


def sign_range(
    index: MappedIndex, settings: Settings, permutations: Array, spill: Spill, part: slice
) -> slice:
    contents, sizes = contents_of(index.record, np.arange(part.start, part.stop))
    is_unit = index.array("origins")[part] < 0
    contents[:, 2] *= is_unit
    spill.signed[part], spill.sizes[part] = contents[:, 2] > 0, sizes * is_unit
    keys = np.empty((settings.bands, len(contents)), np.int32)
    signatures = sign(contents, settings.shingle, permutations)
    condense(signatures, settings.rows, keys, spill.sketches[part])
    spill.bands[:, part] = keys
    return part


def _sign_all(index: MappedIndex, settings: Settings, spill: Spill, progress: Progress) -> None:
    starts, table = index.array("starts"), settings.permutation_table()
    parts = document_ranges(starts, _TOKENS_A_TASK, _VALUES_A_TASK // settings.permutations)
    with ThreadPoolExecutor(CORES) as pool:
        for part in in_order(pool, lambda p: sign_range(index, settings, table, spill, p), parts):
            progress("Signing documents", int(starts[part.stop]), int(starts[-1]))


def _decide_all(
    index: MappedIndex, settings: Settings, spill: Spill, progress: Progress
) -> tuple[Decisions, int]:
    firsts = components(spill.bands)
    made, rule, crowded = Decisions.blank(len(firsts)), Rule.of(settings), 0

    def decide_group(units: Array) -> int:
        return decide(index.record, units, spill.bands, spill.sketches, rule, made)

    with ThreadPoolExecutor(CORES) as pool:
        for done, groups in _rounds(firsts):
            crowded += sum(pool.map(decide_group, groups))
            progress("Comparing candidates", done, len(firsts))
    return made, crowded


def _rounds(firsts: Array) -> Iterator[tuple[int, list[Array]]]:
    """Stretches of the corpus, each divided into groups between which there is no link."""
    for start in range(0, len(firsts), step := CORES * _UNITS_A_CALL):
        units = np.arange(start, stop := min(start + step, len(firsts)))
        units = units[firsts[units] != units]  # a component's first has nothing to join
        groups = firsts[units].astype(np.int64) * 0x9E3779B1 % (1 << 32) * CORES >> 32
        yield stop, [units[groups == group] for group in range(CORES)]
