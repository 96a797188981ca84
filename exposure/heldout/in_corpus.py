"""Where held-out items stand in a corpus."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from ..corpus.corpus import Corpus
from ..corpus.parallel import CORES, in_order
from ..kernels import Array
from ..ledger.heldout_columns import MATCH_COLUMNS
from .items import gather
from .scanner import Scanner
from .seeds import Seeds

_TOKENS_A_TASK = 1 << 19
_SCHEMA = pa.schema([("row", pa.int64()), *MATCH_COLUMNS[:-1]])


def corpus_matches(corpus: Corpus, seeds: Seeds) -> pa.Table:
    """As `heldout_matches`, with each unit for a row."""
    starts, origins = corpus.index.array("starts"), corpus.index.array("origins")
    firsts = np.unique(np.searchsorted(starts, np.arange(0, starts[-1], _TOKENS_A_TASK)))
    stops = [*firsts[1:], len(corpus)]
    local = threading.local()

    def scan(units: Array) -> pa.Table:
        if not hasattr(local, "scanner"):
            local.scanner = Scanner(seeds)
        text, edges = gather(corpus.index.record, units, True)
        if (found := local.scanner.scan(text, edges, edges)) is None:
            return _SCHEMA.empty_table()
        found["row"] = units[found["row"]]
        found["cut_before"][:] = found["cut_after"][:] = False  # documents are whole
        return pa.table(found, schema=_SCHEMA)

    tasks = (np.flatnonzero(origins[a:b] < 0) + a for a, b in zip(firsts, stops, strict=True))
    with ThreadPoolExecutor(CORES) as pool:
        return pa.concat_tables(in_order(pool, scan, tasks))
