"""The passage sketch against an exact count, on real text."""

import tempfile
from pathlib import Path

import numpy as np
import texts
import workloads
from passage_truth import Truth

from exposure.analysis import audit

LOADERS = (workloads.fixed_packing, workloads.reshuffled_packing, workloads.random_windows)
WIDTHS = (256, 2048)
# Epochs, and the tokens drawn on in each trial. The sample holds 65,536 passages.
CASES = {0.3: (10**7, 10**6, 10**5), 1: (10**7, 10**6, 10**5), 4: (10**6, 10**5, 3 * 10**6)}
CASES |= {40: (300_000, 30_000), 1000: (100_000,)}


def trial(documents, truth, loader, width, epochs, rng):
    """The estimate's relative error, whether the interval held, and its relative width."""
    ids = rng.permutation(texts.EOS + 1).astype(np.int32)  # other ids give another sample

    def passes():
        for rows in workloads.passes(loader, documents, width, epochs, rng):
            truth.add(rows.origins)
            yield workloads.Rows(ids[rows.tokens] + (1 << 18), rows.origins)

    truth.reset()
    with tempfile.TemporaryDirectory() as folder:
        eos_id = int(ids[texts.EOS]) + (1 << 18)
        workloads.record(Path(folder), passes(), 32768 // width, eos_id=eos_id)
        found = audit(folder)
    low, high = found.D_unique_low, found.D_unique_high
    return found.D_unique / truth.unique - 1, low <= truth.unique <= high, (high - low) / high


if __name__ == "__main__":
    print("| Text | Epochs | Trials | Mean error | Worst error | Interval held | Its width |")
    rng, everything = np.random.default_rng(0), []
    for name in ("prose", "code"):
        documents = texts.documents(name)
        documents = [documents[i] for i in rng.permutation(len(documents))]
        ends, subsets = np.cumsum(list(map(len, documents))), {}
        for epochs, sizes in CASES.items():
            results = []
            for size in sizes:
                if size not in subsets:
                    drawn = documents[: np.searchsorted(ends, size) + 1]
                    subsets[size] = workloads.traced(drawn), Truth(drawn)
                for loader in LOADERS:
                    results += [trial(*subsets[size], loader, w, epochs, rng) for w in WIDTHS]
            errors, held, widths = np.array(results).T
            cells = [name, epochs, len(results), f"{errors.mean():+.2%}"]
            cells += [f"{max(errors, key=abs):+.2%}", int(held.sum()), f"{widths.mean():.1%}"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            everything += results
    errors, held, _ = np.array(everything).T
    print(f"{len(errors)} trials: worst {np.abs(errors).max():.2%}, held {held.mean():.1%}")
