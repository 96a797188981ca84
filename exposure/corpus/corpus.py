"""The front door to a corpus index."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..checks import local_folder
from ..clustering.settings import PERMUTATIONS, SEED, THRESHOLD, Settings
from ..clustering.stored import Clusters, read_clusters
from ..errors import ExposureError
from ..kernels import Array
from .build import build_index
from .formats.discovery import file_inputs
from .formats.in_memory import listed_inputs
from .formats.options import ReadOptions
from .held import HeldFiles, identity
from .keys import WINDOW
from .publishing import replaced_error
from .reading import document_lengths, document_tokens, documents_named, stored_names
from .stored import CLUSTERS, MappedIndex, read_description, require_whole
from .tables import Progress

if TYPE_CHECKING:
    from ..clustering.lookup import Lookup

Location = str | os.PathLike[str]


class Corpus:
    """An index of tokenized documents, for `Recorder(corpus=...)`. See docs/corpus.md."""

    def __init__(self, path: Location, *, check_files: bool = True) -> None:
        """Without `check_files`, only what the index itself holds can be read."""
        self.path = local_folder(path, "an index")
        while not self._open(check_files):
            pass
        described = self._description
        self._clusters: tuple[pa.Buffer, Clusters] | None = None
        self.hash: str = described["hash"]
        self.eos_id: int | None = None if described["eos_id"] < 0 else described["eos_id"]
        self.tokenizer: dict[str, Any] | None = described["tokenizer"]
        self.largest_id: int = described["largest_id"]
        self.shortest_piece: int = described["gram"] + WINDOW  # that is found in mid-document
        self.sources: dict[str, dict[str, int]] = {
            source["name"]: {key: count for key, count in source.items() if key != "name"}
            for source in described["sources"]
        }
        self.tokens, self.units, self.unique_tokens = (
            sum(source[key] for source in self.sources.values())
            for key in ("tokens", "units", "unique_tokens")
        )

    def _open(self, check_files: bool) -> bool:
        """False if the folder was replaced meanwhile, which would mix two indexes' files."""
        before = identity(self.path)
        try:
            self._description = read_description(self.path)
            require_whole(self.path, self._description)
            self._held = HeldFiles(self.path)
            if check_files:
                self.index = MappedIndex.open(self.path, self._description)
        except (ExposureError, OSError):
            if identity(self.path) == before:
                raise
            return False
        return identity(self.path) == before

    @classmethod
    def build(
        cls,
        documents: Iterable[Any],
        path: Location,
        *,
        eos_id: int | None = None,
        overwrite: bool = False,
    ) -> "Corpus":
        """Index sequences of token ids, with or without their trailing `eos_id`.

        A document may also be a mapping with `input_ids`, and perhaps `id` and `source`. A mapping
        from source names to their documents is read as several sources. Padding is dropped
        wherever an `attention_mask` marks it.
        """
        folder, reading = local_folder(path, "an index"), ReadOptions(eos_id=eos_id)
        return cls(build_index(listed_inputs(documents), folder, reading, overwrite=overwrite))

    @classmethod
    def from_files(
        cls,
        files: Location | Sequence[Location],
        path: Location,
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> "Corpus":
        """What `exposure index` does. `options` are its options, with underscores."""
        folder = local_folder(path, "an index")
        reading = ReadOptions(**options)
        given = [files] if isinstance(files, str | os.PathLike) else files
        inputs = file_inputs([os.fspath(file) for file in given], reading)
        return cls(build_index(inputs, folder, reading, overwrite=overwrite, progress=progress))

    def __len__(self) -> int:
        """The number of documents, copies included."""
        return int(self._description["documents"])

    def __repr__(self) -> str:
        return f"Corpus({str(self.path)!r}): {len(self):,} documents, {self.tokens:,} tokens"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.path, self.hash)

    def summary(self) -> dict[str, Any]:
        names = (
            "hash",
            "tokens",
            "units",
            "unique_tokens",
            "eos_id",
            "tokenizer",
            "shortest_piece",
            "sources",
        )
        return {
            "path": str(self.path),
            "documents": len(self),
            **{name: getattr(self, name) for name in names},
            "clustered": self._held.clusters() is not None,
        }

    def cluster(
        self,
        *,
        threshold: float = THRESHOLD,
        shingle: int | None = None,
        permutations: int = PERMUTATIONS,
        seed: int = SEED,
        progress: Progress | None = None,
    ) -> Clusters:
        """Find near-duplicates, and keep them in the index in place of any earlier ones."""
        from ..clustering.stages import cluster_index

        settings = Settings.choose(self.largest_id, threshold, shingle, permutations, seed)
        self._require_in_place()
        index = MappedIndex.open(self.path, self._description, in_order=True)
        self._require_in_place()
        cluster_index(self.path, self._description, index, settings, progress or (lambda *_: None))
        self._require_in_place()
        assert self.clusters is not None
        return self.clusters

    @property
    def clusters(self) -> Clusters | None:
        if (data := self._held.clusters()) is None:
            return None
        if self._clusters is None or self._clusters[0] is not data:
            self._clusters = data, read_clusters(data, self.path / CLUSTERS, self.hash)
        return self._clusters[1]

    def lookup(self, **options: Any) -> "Lookup":
        """Signatures and similar documents. `options` are `cluster`'s, by default as last used."""
        from ..clustering.lookup import Lookup

        if not hasattr(self, "index"):
            raise ExposureError(f"A look-up reads tokens. Open {self.path} with check_files=True.")
        names = ("threshold", "shingle", "permutations", "seed")
        used = {n: getattr(self.clusters.settings, n) for n in names} if self.clusters else {}
        return Lookup(self, Settings.choose(self.largest_id, **used | options))

    def documents(self, numbers: Any = None) -> pa.Table:
        """For each document, or each of `numbers`: its labels and its near-duplicate cluster."""
        labels, clusters = self.labels(numbers), self.clusters
        if clusters is None:
            return labels.append_column("cluster", pa.nulls(len(labels), pa.int64()))
        return labels.append_column("cluster", pa.array(clusters.of(labels["unit"].to_numpy())))

    def checked_numbers(self, numbers: Any) -> Array:
        numbers = np.arange(len(self)) if numbers is None else np.array(numbers, np.int64, ndmin=1)
        if (wrong := numbers[(numbers < 0) | (numbers >= len(self))]).size:
            raise ExposureError(
                f"{self.path} has no document {wrong[0]}. Pass numbers from 0 to {len(self) - 1}."
            )
        return np.asarray(numbers)

    def labels(self, numbers: Any = None) -> pa.Table:
        """Each document's unit, hash, source, name and copies."""
        numbers = self.checked_numbers(numbers)
        origins = self._held.array("origins", np.int32)
        units = np.where(origins[numbers] < 0, numbers, origins[numbers])
        return pa.table(
            {
                "document": numbers,
                "unit": units,
                "hash": self.hashes[numbers],
                "source": self.sources_of(numbers),
                "name": self._names(numbers),
                "copies": self.copies(units),
            }
        )

    def copies(self, units: Array) -> Array:
        """How many documents are each of these units."""
        return np.asarray(-self._held.array("origins", np.int32)[units], np.int64)

    @property
    def hashes(self) -> Array:
        """Each document's content hash."""
        return self._held.array("hashes", np.int64)

    def named(self, name: str) -> Array:
        """The numbers of the documents that `labels` gives this name."""
        file, _, within = name.rpartition("#")
        inputs = self._description["inputs"] if within.isdecimal() else ()
        unnamed = {i["first_document"] + int(within) for i in inputs if i["name"] == file}
        maybe = [*documents_named(self._held.labels, name), *(n for n in unnamed if n < len(self))]
        numbers = np.unique(np.array(maybe, np.int64))
        return np.asarray(numbers[[own == name for own in self._names(numbers).to_pylist()]])

    def read(self, document: int, start: int = 0, stop: int = 1 << 62) -> Array:
        """A document's token ids, or a range of them."""
        [number] = self.checked_numbers(document)
        return document_tokens(self.mapped().record, number, max(int(start), 0), int(stop))

    def lengths(self, numbers: Any = None) -> Array:
        """Each document's tokens, its EOS included."""
        numbers, starts = self.checked_numbers(numbers), self._held.array("starts", np.int64)
        stored = starts[numbers + 1] - starts[numbers]
        extents = np.array(self._description["extents"], np.int64)
        firsts, adds_eos = extents[:, 0], extents[:, -1]
        # Unless only some of a file's documents lack their EOS, no token need be read.
        if self.tokens == starts[-1]:
            return np.asarray(stored)
        if self.tokens == starts[-1] + np.diff(firsts, append=len(self)) @ adds_eos:
            return np.asarray(stored + adds_eos[np.searchsorted(firsts, numbers, "right") - 1])
        return document_lengths(self.mapped().record, numbers)

    def mapped(self) -> MappedIndex:
        """Checks the token files now, if that was left out on opening."""
        if not hasattr(self, "index"):
            self._require_in_place()
            self.index = MappedIndex.open(self.path, self._description)
        return self.index

    def sources_of(self, documents: Array) -> pa.Array:
        firsts, numbers, names = self._source_runs
        return names.take(numbers[np.searchsorted(firsts, documents.astype(np.int32), "right") - 1])

    @cached_property
    def _source_runs(self) -> tuple[Array, Array, pa.Array]:
        firsts, numbers = self._held.array("sources", np.int32).reshape(-1, 2).T
        return np.ascontiguousarray(firsts), numbers, pa.array(list(self.sources), pa.string())

    def _require_in_place(self) -> None:
        if not self._held.is_in_place():
            raise replaced_error(self.path)

    def _names(self, documents: Array) -> pa.Array:
        """The name given, or else the file and the document's number in it."""
        inputs = self._description["inputs"]
        firsts = np.array([given["first_document"] for given in inputs])
        within = np.searchsorted(firsts, documents, "right") - 1
        files = pa.array([given["name"] for given in inputs]).take(within)
        numbers = pa.array(documents - firsts[within]).cast(pa.string())
        given = stored_names(self._held.labels, documents)
        return pc.coalesce(given, pc.binary_join_element_wise(files, numbers, "#"))


def _reopened(path: Path, snapshot: str) -> Corpus:
    if (corpus := Corpus(path)).hash != snapshot:
        raise replaced_error(path)
    return corpus
