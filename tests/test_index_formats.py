"""Every format gives exactly the documents that were written to it, or is refused by name."""

import gzip
import json
import pickle
import re
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from samples import (
    BODIES,
    DOCUMENTS,
    EOS,
    NAMES,
    RECORDS,
    SAMPLES,
    TEXTS,
    TOKENIZER,
    assert_holds,
    listed,
    write_bare,
    write_llmc,
)

from exposure import Corpus, ExposureError, ExposureWarning
from exposure.corpus.formats import in_place, paired, streams

TOKENIZED = {"tokenizer": TOKENIZER, "eos_id": EOS}
OPENED = [[EOS, *body] for body in BODIES]


@pytest.fixture
def index(tmp_path):
    def build(files, **options):
        return Corpus.from_files(files, tmp_path / "index", overwrite=True, **options)

    return build


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The samples, and the same documents in the formats that can be written here."""
    folder = shutil.copytree(SAMPLES, tmp_path_factory.mktemp("formats") / "data")
    write_bare(folder / "nanogpt.bin")
    write_bare(folder / "olmo.npy", dtype="uint32")
    write_llmc(folder / "llmc.bin", OPENED)
    np.save(folder / "numpy.npy", np.concatenate(DOCUMENTS))
    tokens = datasets.Dataset.from_dict({"id": NAMES, "text": TEXTS, "input_ids": DOCUMENTS})
    tokens.save_to_disk(folder / "saved", num_shards=2)
    tokens.to_parquet(folder / "tokens.parquet", batch_size=4)
    tokens.to_json(folder / "tokens.jsonl")
    tokens.remove_columns("input_ids").save_to_disk(folder / "saved_text")
    tokens.remove_columns("input_ids").to_parquet(folder / "text.parquet")
    table = pa.table({"tokens": pa.array(BODIES, pa.large_list(pa.uint16()))})
    with pa.ipc.new_file(folder / "file.arrow", table.schema) as writer:
        writer.write_table(table, 4)
    packed = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(folder / "packed.arrow", table.schema, options=packed) as writer:
        writer.write_table(table)
    lines = (SAMPLES / "documents.jsonl").read_bytes().splitlines(keepends=True)
    for ending, codec in ((".gz", "gzip"), (".zst", "zstd")):
        frames = (pa.compress(line, codec, asbytes=True) for line in lines)  # as `cat` leaves them
        (folder / f"documents.jsonl{ending}").write_bytes(b"".join(frames))
    (folder / "lines.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    (folder / "lines.txt.gz").write_bytes(gzip.compress("\n".join(TEXTS).encode()))
    return folder


@pytest.mark.parametrize(
    ("name", "options", "traits"),
    [
        ("nanogpt.bin", {}, "in place"),
        ("olmo.npy", {}, "in place"),
        ("numpy.npy", {}, "in place"),
        ("megatron/whole", {}, "in place"),
        ("megatron/sentences.bin", {}, "in place"),
        ("megatron/modes_no_eos.idx", {"eos_id": EOS}, "in place"),
        ("datatrove/narrow", {}, "in place"),
        ("datatrove/wide.ds", {}, "in place"),
        ("dolma/uint16.npy", {}, "in place, named"),
        ("dolma/uint32.npy", {}, "in place, named"),
        ("saved", {}, "in place, named"),
        ("file.arrow", {"eos_id": EOS}, "in place"),
        ("packed.arrow", {"eos_id": EOS}, ""),
        ("tokens.parquet", {}, "named"),
        ("tokens.jsonl", {}, "named"),
        ("saved_text", TOKENIZED, "named"),
        ("text.parquet", TOKENIZED, "named"),
        ("documents.jsonl", TOKENIZED, "named"),
        ("documents.jsonl.gz", TOKENIZED, "named"),
        ("documents.jsonl.zst", TOKENIZED, "named"),
        ("lines.txt.gz", TOKENIZED | {"split": "line"}, ""),
    ],
)
def test_every_format_gives_the_same_documents(written, index, monkeypatch, name, options, traits):
    # So small that documents straddle every kind of block.
    monkeypatch.setattr(streams, "_SCAN_TOKENS", 7)
    for module in (in_place, paired, streams):
        monkeypatch.setattr(module, "RUN_DOCUMENTS", 4)
    corpus = index(written / name, **options)
    assert_holds(corpus, DOCUMENTS)
    assert listed(corpus, "copies") == [2, 1, 1, 1, 2, 1]
    assert (listed(corpus, "name") == NAMES) == ("named" in traits)
    assert ((corpus.path / "tokens.bin").stat().st_size == 0) == ("in place" in traits)


@pytest.mark.parametrize(
    ("name", "damaged"),
    [
        ("llmc.bin", None),
        ("numpy.npy", None),
        ("megatron/whole.idx", None),
        ("megatron/whole.idx", "megatron/whole.bin"),
        ("datatrove/wide.ds", None),
        ("datatrove/wide.ds", "datatrove/wide.ds.index"),
        ("dolma/uint16.npy", None),
        ("dolma/uint16.npy", "dolma/uint16.csv.gz"),
        ("saved", "saved/data-00001-of-00002.arrow"),
        ("file.arrow", None),
        ("tokens.parquet", None),
        ("lines.txt.gz", None),
        ("documents.jsonl.zst", None),
    ],
)
def test_a_file_that_is_cut_short_is_refused(written, tmp_path, index, name, damaged):
    folder = shutil.copytree(written, tmp_path / "data")
    victim = folder / (damaged or name)
    data = victim.read_bytes()
    for size in (len(data) - 1, len(data) - 8, len(data) // 16 * 8, 20, 3, 0):
        victim.write_bytes(data[:size])
        with pytest.raises(ExposureError, match=re.escape(victim.name.split(".")[0])):
            index([folder / "nanogpt.bin", folder / name], **TOKENIZED)
        assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize("ending", [".bin", ".npy", ".arrow", ".parquet", ".jsonl", ".txt.zst"])
def test_a_mislabelled_file_is_refused(written, tmp_path, index, ending):
    kinds = ("numpy.npy", "tokens.parquet", "packed.arrow", "lines.txt.gz", "megatron/whole.idx")
    contents = [(written / name).read_bytes() for name in kinds if not name.endswith(ending)]
    for content in (*contents, pickle.dumps(DOCUMENTS, 4)):
        (path := tmp_path / f"wrong{ending}").write_bytes(content + bytes(-len(content) % 8))
        with pytest.raises(ExposureError, match=f"wrong{ending}"):
            index(path, dtype="uint16", tokenizer="bytes" if "txt" in ending else None)


def test_an_array_of_objects_is_never_unpickled(tmp_path, index):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    np.save(tmp_path / "objects.npy", np.array([Trap()]))
    with pytest.raises(ExposureError, match=r"objects\.npy"):
        index(tmp_path / "objects.npy")
    assert not (tmp_path / "sprung").exists()


def test_a_megatron_index_with_a_wrong_offset_is_refused(tmp_path, index):
    path = shutil.copytree(SAMPLES / "megatron", tmp_path / "data") / "whole.idx"
    data = bytearray(path.read_bytes())
    data[34 + 4 * len(DOCUMENTS) + 8] += 2
    path.write_bytes(data)
    with pytest.raises(ExposureError, match=r"whole\.idx has offsets"):
        index(path)


def test_rows_of_an_array_are_documents(tmp_path, index):
    rows = [[5, 6, EOS, 7], [8, 9, 10, 11], [5, 6, EOS, 7]]
    np.save(tmp_path / "rows.npy", np.array(rows, np.uint16))
    assert_holds(index(tmp_path / "rows.npy", eos_id=EOS), rows)


def skewed(vocabulary, count=3000):
    return (np.random.default_rng(0).random(count) ** 4 * vocabulary).astype(int).tolist()


@pytest.mark.filterwarnings("ignore:.*(divided at|no delimiter)")
@pytest.mark.parametrize(
    ("vocabulary", "dtype"),
    [(size, dtype) for size in (5, 65, 32000) for dtype in ("uint16", "uint32", "int64")]
    + [(128000, "uint32")],
)
def test_an_evident_width_is_found_and_a_wrong_one_refused(tmp_path, index, vocabulary, dtype):
    tokens = [*skewed(vocabulary), 1, 2, 3, 4]
    path = write_bare(tmp_path / "train.bin", [tokens], dtype)
    assert_holds(index(path), [tokens])
    with pytest.raises(ExposureError, match="--dtype is"):
        index(path, dtype="uint32" if dtype == "uint16" else "uint16")


@pytest.mark.parametrize(
    ("lines", "dtype"),
    [
        ([f"{text}\n".encode() for text in TEXTS * 8], "uint8"),
        ([f"{a:02}+{a % 7:02}={a + a % 7:03}\n".encode() for a in range(100)], "uint8"),
        ([[7, 8, 9, 10]], "uint16"),
    ],
)
def test_an_ambiguous_width_needs_dtype(tmp_path, index, lines, dtype):
    documents = [list(line) for line in lines]
    path = write_bare(tmp_path / "train.bin", documents, dtype)
    with pytest.raises(ExposureError, match=r"train\.bin.*--dtype"):
        index(path, eos_id=10)
    assert_holds(index(path, eos_id=10, dtype=dtype), documents)


def test_gpt2s_delimiter_is_an_ordinary_token_in_other_vocabularies(tmp_path, index):
    olmo = [[300, 50256, 400, 50279], [500, 50256, 50270, 50279], [600, 700]]
    assert_holds(index(write_bare(tmp_path / "olmo.npy", olmo)), olmo)
    pythia = [[300, 50256, 400, 0], [500, 50256, 50270, 0]]
    with pytest.warns(ExposureWarning, match="divided at 0.*--eos-id"):
        assert_holds(index(write_bare(tmp_path / "pythia.bin", pythia), dtype="uint16"), pythia)


def test_a_delimiter_that_divides_nothing_is_reported(written, index):
    with pytest.warns(ExposureWarning, match=r"delimiter 2 divides .*nanogpt\.bin nowhere"):
        assert len(index(written / "nanogpt.bin", eos_id=2, dtype="uint16")) == 1


def test_llmc_delimiters_open_their_documents(written, tmp_path, index):
    assert_holds(index(written / "llmc.bin"), OPENED)
    assert_holds(index(write_bare(tmp_path / "bare.bin", OPENED), bos_id=EOS), OPENED)
    # A shard begins and ends wherever it is full.
    shard = [BODIES[1][3:], *OPENED[2:]]
    assert_holds(index(write_llmc(tmp_path / "shard.bin", shard)), shard)


def test_llmc_is_not_divided_at_the_tokenizers_eos(tmp_path, index):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(TOKENIZER))
    tokenizer.eos_token = "Yes"
    documents = [[EOS, *BODIES[0]], [EOS, *BODIES[0], *BODIES[2], *BODIES[1]]]
    assert_holds(index(write_llmc(tmp_path / "a.bin", documents), tokenizer=tokenizer), documents)
    llama = [[70000, 5], *([128000, *body] for body in BODIES)]
    assert_holds(index(write_llmc(tmp_path / "b.bin", llama, llama=True)), llama)


def test_llmc_is_not_divided_at_whatever_a_shard_begins_with(tmp_path, index):
    first, second = [[1, 300, 400], [1, 500]], [[400, 600, 400], [1, 700]]
    paths = [write_llmc(tmp_path / f"{n}.bin", shard) for n, shard in enumerate((first, second))]
    with pytest.warns(ExposureWarning, match="divided at 1"):
        assert_holds(index(paths), first + second)
    with pytest.warns(ExposureWarning, match="no delimiter.*--bos-id"):
        assert len(index(paths[1])) == 1


@pytest.mark.parametrize("writer", ["save_to_disk", "to_parquet", "to_json"])
def test_padding_is_not_counted(tmp_path, index, writer):
    path = tmp_path / {"to_parquet": "a.parquet", "to_json": "a.jsonl"}.get(writer, "a")
    columns = {"input_ids": [[5, 6, 0], [0, 0, 7]], "attention_mask": [[1, 1, 0], [0, 0, 1]]}
    getattr(datasets.Dataset.from_dict(columns), writer)(path)
    assert_holds(index(path), [[5, 6], [7]])
    getattr(datasets.Dataset.from_dict(columns | {"attention_mask": [[1], [1]]}), writer)(path)
    with pytest.raises(ExposureError, match="attention_mask"):
        index(path)


@pytest.mark.parametrize(
    ("split", "texts"),
    [
        ("file", ["one\ntwo\u2028é\n \n\nthree\n"]),
        ("line", ["one", "two\u2028é", "three"]),
        ("paragraph", ["one\ntwo\u2028é", "three"]),
    ],
)
def test_text_is_split_as_asked_however_it_was_saved(tmp_path, index, split, texts):
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
        (path := tmp_path / "a.txt").write_text(
            "one\ntwo\u2028é\n \n\nthree\n", encoding, None, newline
        )
        assert_holds(index(path, tokenizer="bytes", split=split), [t.encode() for t in texts])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a"}\n{"text": "b', "Line 2 .* cut short"),
        (b'{"text": "a"}\n\n{"text": null}', "Line 3 .* null"),
        (b'{"text": "a"}\n{"text": [1]}', "Line 2 .* --column"),
        (b'[{"text": "a"}]', "Line 1 .* not a JSON object"),
        (b"[" * 100_000, "Line 1 .* not JSON"),
        (b'{"body": "a"}', "'body'.*--column"),
        (b'{"text": "\\ud83d"}', "Line 1 .* surrogate"),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        ('{"text": "a"}'.encode("utf-16-le"), "not UTF-8"),
        (b'{"input_ids": [1, 2.5]}', "token ids"),
        (b'{"input_ids": [1, 300]}', "token 300.* only 256"),
    ],
    ids=range(11),
)
def test_bad_json_lines_are_refused(tmp_path, index, content, message):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(ExposureError, match=message):
        index(tmp_path / "a.jsonl", tokenizer="bytes")


def test_the_tokenizer_is_recorded_and_neither_pads_nor_truncates(tmp_path, index):
    saved = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(TOKENIZER), eos_token="<|endoftext|>"
    )
    saved.backend_tokenizer.enable_truncation(4)
    saved.backend_tokenizer.enable_padding(length=4, pad_token="Yes")
    saved.save_pretrained(tmp_path / "saved")
    corpus = index(SAMPLES / "documents.jsonl", tokenizer=tmp_path / "saved")
    assert_holds(corpus, DOCUMENTS)
    record = index(SAMPLES / "documents.jsonl", **TOKENIZED).tokenizer
    assert corpus.tokenizer == record | {"name": str(tmp_path / "saved"), "vocabulary": EOS + 1}
    assert index(SAMPLES / "datatrove/narrow").tokenizer["name"] == "tokenizer.json"
    assert index(SAMPLES / "datatrove/wide.ds").tokenizer is None


def test_text_needs_a_tokenizer_that_works(tmp_path, index):
    (path := tmp_path / "a.txt").write_text("unknown words")
    for tokenizer, message in (
        (None, "Pass --tokenizer"),
        (tmp_path / "none.json", "Cannot load the tokenizer"),
        (TOKENIZER, r"fails on .*a\.txt"),
    ):
        with pytest.raises(ExposureError, match=message):
            index(path, tokenizer=tokenizer)


@pytest.mark.parametrize("ending", [".jsonl", ".parquet"])
def test_columns_give_content_names_and_sources(tmp_path, index, ending):
    rows = [
        {"body": record["text"], "text": "decoy", "n": n or None, "set": ("a", "b", None)[n % 3]}
        for n, record in enumerate(RECORDS)
    ]
    (tmp_path / "mix.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "mix.parquet")
    columns = {"column": "body", "name_column": "n", "source_column": "set"}
    corpus = index(tmp_path / f"mix{ending}", **TOKENIZED, **columns)
    assert_holds(corpus, DOCUMENTS)
    assert listed(corpus, "name") == [f"mix{ending}#0", *"12345"]
    assert listed(corpus, "source") == ["a", "b", "mix"] * 2
