"""How close alignment comes to the truth, on real text under loaders that keep no lineage."""

import tempfile
from pathlib import Path

import numpy as np
import texts
import workloads

from exposure import Corpus
from exposure.analysis import audit

LOADERS = (
    workloads.random_windows,
    workloads.reshuffled_packing,
    workloads.padded_truncated,
    workloads.shuffled_rows,
)

if __name__ == "__main__":
    print("| Text | Loader | Row | Epochs | Attributed | Certain | D_unique | Low | High |")
    for name in ("prose", "code"):
        documents = texts.documents(name)
        traced = workloads.traced(documents)
        with tempfile.TemporaryDirectory() as folder:
            corpus = Corpus.build(documents, Path(folder, "corpus"), eos_id=texts.EOS)
            subset = traced[len(traced) // 2 :][: len(traced) // 20]
            cases = [(traced, 256, 1), (traced, 2048, 1), (subset, 256, 40)]
            for loader in LOADERS:
                for drawn, width, epochs in cases:
                    rng, run = np.random.default_rng(0), Path(tempfile.mkdtemp(dir=folder))
                    passes = (loader(drawn, width, rng) for _ in range(epochs))
                    truth = workloads.record(run, passes, corpus=corpus)
                    found = audit(run)
                    shares = (found.D_attributed, found.certain_tokens)
                    counts = (found.D_unique, found.D_unique_low, found.D_unique_high)
                    cells = [name, loader.__name__.replace("_", " "), width, epochs]
                    cells += [f"{tokens / found.D_total:.3%}" for tokens in shares]
                    cells += [f"{count / truth - 1:+.3%}" for count in counts]
                    print("|", " | ".join(map(str, cells)), "|", flush=True)
                    assert found.D_unique_low <= truth <= found.D_unique_high
