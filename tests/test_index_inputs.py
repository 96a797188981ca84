"""What may be given to the indexer: Python objects, and files and folders."""

import os
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch
from samples import BODIES, DOCUMENTS, EOS, NAMES, SAMPLES, assert_holds, listed, write_bare

from exposure import Corpus, ExposureError, ExposureWarning


class MapStyle:
    def __len__(self):
        return len(DOCUMENTS)

    def __getitem__(self, number):
        return {"input_ids": torch.tensor(DOCUMENTS[number % len(self)])}


def refilled():
    buffer = []
    for document in DOCUMENTS:
        buffer[:] = document
        yield buffer


def overwritten(buffer, wrap):
    for document in DOCUMENTS:
        buffer[: len(document)] = wrap(document)
        yield buffer[: len(document)]


PADDED = {
    "input_ids": [body + [EOS] * (40 - len(body)) for body in BODIES],
    "attention_mask": [[1] * len(body) + [0] * (40 - len(body)) for body in BODIES],
}
SHAPES = {
    "lists": lambda: DOCUMENTS,
    "no EOS": lambda: BODIES,
    "some EOS": lambda: BODIES[:3] + DOCUMENTS[3:],
    "tuples": lambda: map(tuple, BODIES),
    "arrays": lambda: (np.array(d, ("u2", "u8", ">i4")[n % 3]) for n, d in enumerate(DOCUMENTS)),
    "tensors": lambda: map(torch.tensor, DOCUMENTS),
    "lists of tensors": lambda: [list(torch.tensor(document)) for document in DOCUMENTS],
    "one list refilled": refilled,
    "one array refilled": lambda: overwritten(np.zeros(40, int), np.array),
    "one tensor refilled": lambda: overwritten(torch.zeros(40, dtype=int), torch.tensor),
    "map-style dataset": MapStyle,
    "padded columns": lambda: {key: torch.tensor(rows) for key, rows in PADDED.items()},
    "padded rows": lambda: datasets.Dataset.from_dict(PADDED).to_list(),
    "padded dataset": lambda: datasets.Dataset.from_dict(PADDED).with_format("torch"),
    "streamed dataset": lambda: datasets.Dataset.from_dict(PADDED).to_iterable_dataset(),
    "transformed dataset": lambda: datasets.Dataset.from_dict(
        {"input_ids": [body[::-1] for body in BODIES]}
    ).with_transform(lambda rows: {"input_ids": [row[::-1] for row in rows["input_ids"]]}),
    "arrow table": lambda: pa.table(PADDED),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_documents(tmp_path, shape):
    assert_holds(Corpus.build(SHAPES[shape](), tmp_path / "index", eos_id=EOS), DOCUMENTS)


def test_bytes_and_empty_documents(tmp_path):
    documents = [b"", b"ab\xff", [], bytearray(b"ab\xff"), np.array([]), [70000]]
    assert_holds(Corpus.build(documents, tmp_path / "a"), documents)
    assert_holds(Corpus.build([[], [5], [9]], tmp_path / "b", eos_id=9), [[9], [5, 9], [9]])
    late = [[]] * 5000 + [[5]]
    assert_holds(Corpus.build(late, tmp_path / "c"), late)


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([[1, 2.5]], "token ids"),
        ([np.array([1.0, 2.0])], "token ids"),
        ([[1, None]], "token ids"),
        ([[1, 2**70]], "token ids"),
        ([[1, -100]], "-100.*labels"),
        ([np.array([2**63 + 1], np.uint64)], "token ids run from"),
        ([[[1, 2]]], "flat"),
        ([torch.ones(1, 3, dtype=int)], "flat"),
        ([1, 2, 3], "lone document"),
        ({"input_ids": [1, 2, 3]}, "lone document"),
        ({"input_ids": [[1], [2]], "id": ["a"]}, "one length"),
        ([{"input_ids": [1, 2], "attention_mask": [1]}], "attention_mask"),
        (["text"], "tokenize"),
        (datasets.Dataset.from_dict({"text": ["a"]}), "Tokenize"),
        ("train.bin", "from_files"),
        ([], "no tokens"),
        ([[], []], "no tokens"),
    ],
)
def test_what_is_not_documents_is_refused(tmp_path, documents, message):
    with pytest.raises(ExposureError, match=message):
        Corpus.build(documents, tmp_path / "index")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("eos_id", [-1, 1.5, 2**32])
def test_an_eos_that_is_no_token_is_refused(tmp_path, eos_id):
    with pytest.raises(ExposureError, match="eos_id is"):
        Corpus.build(DOCUMENTS, tmp_path / "index", eos_id=eos_id)


def test_a_dataset_is_read_as_it_is_shuffled_filtered_and_split(tmp_path):
    whole = datasets.Dataset.from_dict({"input_ids": DOCUMENTS, "id": NAMES})
    train = whole.shuffle(seed=1).filter(lambda row: len(row["input_ids"]) > 2)
    splits = datasets.DatasetDict(train=train, test=whole.select([2]))
    rows = [*train, whole[2]]
    corpus = Corpus.build(splits, tmp_path / "index")
    assert_holds(corpus, [row["input_ids"] for row in rows])
    assert listed(corpus, "name") == [row["id"] for row in rows] != NAMES
    assert listed(corpus, "source") == ["train"] * 5 + ["test"]


def test_a_copy_counts_as_unique_only_in_the_first_source(tmp_path):
    web = [[1, 2, 3], {"input_ids": [4], "id": 7, "source": "wiki"}, [1, 2, 3]]
    corpus = Corpus.build({"web": web, "code": [[5, 6], [1, 2, 3]]}, tmp_path / "index")
    assert corpus.sources == {
        "web": {"documents": 2, "tokens": 6, "units": 1, "unique_tokens": 3},
        "wiki": {"documents": 1, "tokens": 1, "units": 1, "unique_tokens": 1},
        "code": {"documents": 2, "tokens": 5, "units": 1, "unique_tokens": 2},
    }
    assert corpus.documents([4, 1]).drop_columns(["hash", "cluster"]).to_pylist() == [
        {"document": 4, "unit": 0, "source": "code", "name": "code#1", "copies": 3},
        {"document": 1, "unit": 1, "source": "wiki", "name": "7", "copies": 1},
    ]
    assert len(corpus.documents([])) == 0
    for number in (-1, 5):
        with pytest.raises(ExposureError, match=f"no document {number}"):
            corpus.documents([number])


def test_sources_come_from_paths(tmp_path):
    names = ["web-00000-of-00002.bin", "web-00001-of-00002.bin", "code/001.bin", "books/a.bin"]
    paths = [write_bare(tmp_path / "step=3" / name, DOCUMENTS[:1]) for name in names]
    shards = shutil.copytree(SAMPLES / "datatrove/narrow", tmp_path / "step=3/trove")
    given = [*paths[:3], paths[0], f"old={paths[3].parent}", *sorted(shards.iterdir())]
    corpus = Corpus.from_files(given, tmp_path / "index")
    assert listed(corpus, "source") == ["web", "web", "code", "old", *["trove/web"] * 6]
    assert listed(corpus, "name")[:4] == [f"{name}#0" for name in names]


def test_a_folder_gives_each_data_file_once_and_reports_the_rest(tmp_path):
    folder = tmp_path / "data"
    write_bare(folder / "shards/train.bin")
    write_bare(folder / "shards/.hidden.bin")
    (folder / "shards/back").symlink_to(folder)
    for name in ("README.md", "shards/input.txt", "more.jsonl.xz", f"cache-{'0' * 16}.arrow"):
        (folder / name).write_text("Yes")
    for _ in range(2):  # the second time, the folder holds the index too
        with pytest.warns(ExposureWarning, match=r"\.arrow, more\.jsonl\.xz, shards/input\.txt\."):
            assert_holds(Corpus.from_files(folder, folder / "index"), DOCUMENTS)


def test_a_folder_with_a_file_missing_is_refused(tmp_path):
    folder = shutil.copytree(SAMPLES / "datatrove/narrow", tmp_path / "data")
    (folder / "web_00001_unshuffled.ds").unlink()
    with pytest.raises(ExposureError, match=r"needs web_00001_unshuffled\.ds beside"):
        Corpus.from_files(folder, tmp_path / "index")
    write_bare(tmp_path / "links/a.bin").with_name("b.bin").symlink_to("nowhere")
    with pytest.raises(ExposureError, match=r"Cannot read .*b\.bin"):
        Corpus.from_files(tmp_path / "links", tmp_path / "index")


def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    write_bare(tmp_path / "data" / os.fsdecode(b"caf\xe9.bin"))
    with pytest.raises(ExposureError, match=r"caf.* not UTF-8"):
        Corpus.from_files(tmp_path / "data", tmp_path / "index")
