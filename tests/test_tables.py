"""Run tables as people keep them."""

import json
import random

import grids
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from exposure import ExposureError
from exposure.analysis.tables import sheet
from exposure.analysis.tables.reading import read_table

JOINT = ("N", "D_unique", "D_total", "loss")
CLEAN = "run,N,D_unique,D_total,loss\na,350000000,1e9,2e10,3.25\nb,1300000000,2e10,2e10,2.875\n"
VALUES = {
    "N": [3.5e8, 1.3e9],
    "D_unique": [1e9, 2e10],
    "D_total": [2e10] * 2,
    "loss": [3.25, 2.875],
}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, need=JOINT, **options):
        path = tmp_path / "it's [a] table*?.CSV"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, need=need, **options)

    return read


def values(table):
    return {name: column.tolist() for name, column in table.columns.items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n") + ",,,,,\n",
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n  \n\n", 2),
        "\ufeff" + CLEAN.replace("run,N,D_unique,D_total,loss", "Run,n,d unique,D-TOTAL,Loss "),
        "Sweep 3, by loss; N varies,,,,\n\n" + CLEAN,
        "sep=;\n" + SEMICOLONS,
        f"```csv\n{CLEAN}```",
        "# " + CLEAN.replace("\nb", "\n# a remark\nb"),
        CLEAN.replace("run,N,D_unique,D_total,loss", "name,params,unique tokens,tokens,val/loss"),
        CLEAN.replace("350000000", "350M").replace("1300000000", "1.3 B").replace("2e10", "20bn"),
        CLEAN.replace("350000000", '"350,000,000"').replace("1300000000", "1_300_000_000"),
        CLEAN.replace("350000000", "0.35b").replace("1300000000", '"1,300M"'),
        SEMICOLONS.replace("350000000", "350.000.000").replace("1300000000", "1,3E+09"),
        SEMICOLONS.replace("350000000", "350\u00a0000\u202f000,0"),
    ],
)
def test_any_spelling_gives_the_same_values(read, text):
    table = read(text)
    assert (values(table), table.names) == (VALUES, ["a", "b"])


@pytest.mark.parametrize(
    ("group", "mark", "delimiter"),
    [("", ".", ","), (",", ".", ","), (",", ".", "\t"), (".", ",", ";"), (" ", ",", ";")],
)
def test_random_tables_in_each_locale(read, group, mark, delimiter):
    rng = random.Random(0)
    rows = [(int(10 ** rng.uniform(1, 10)), round(rng.uniform(0.1, 9), 3)) for _ in range(200)]
    local = str.maketrans({",": group, ".": mark})
    lines = [f'"{x:,}"|"{loss:.3f}"'.translate(local) for x, loss in rows]
    table = read("\n".join(["x|loss", *lines]).replace("|", delimiter), ["x", "loss"])
    assert list(zip(*values(table).values(), strict=True)) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1300000000", '"1,300"'), r"line 3 \(b\): N is '1,300'.*Write 1.3 or 1300"),
        (CLEAN.replace("1300000000", "1.300"), r"line 3 \(b\): N is '1.300'"),
        (CLEAN.replace("2.875", '"2,875"'), r"line 3 \(b\): loss is '2,875'.*2.8750 or 2875"),
        (SEMICOLONS.replace("2,875", "2.875"), r"line 3 \(b\): loss is '2.875'"),
        (CLEAN.replace("2.875", "2,875"), "line 3, has 6 cells, but the header has 5"),
        (CLEAN.replace("1e9,", ""), "line 2, has 4 cells"),
        (CLEAN.replace("\nb", '\n"b'), "from line 3, cannot be split"),
        (CLEAN.replace("\nb", '\n"b"c'), "from line 3, cannot be split"),
        ("Title\n\n" + CLEAN.replace("\na", '\n\n"a\na"').replace("2.875", ""), "line 7.* missing"),
        (CLEAN.replace("3.25", "n/a").replace("2.875", "NaN"), "line 2.*missing.*also line 3"),
        (CLEAN.replace("3.25", "0"), "line 2.*loss is 0, but must be finite and positive"),
        (CLEAN.replace("3.25", "-3"), "line 2.*loss is -3"),
        (CLEAN.replace("3.25", "1e999"), "line 2.*loss is inf"),
        (CLEAN.replace("3.25", "3m"), "line 2.*'3m', which is not a finite number"),
        (CLEAN.replace("1e9", "1,00,0".join('""')), "line 2.*not a finite number"),
        (CLEAN.replace("1e9", "3e10"), r"line 2 \(a\): D_unique is 30,000,000,000, above D_total"),
        (CLEAN.replace("\nb", "\n#b"), "line 3, begins with '#'"),
        (CLEAN + "Total,1,1,1,6.125\n", "line 4, is labelled 'Total'"),
        (CLEAN.replace("loss", "Train Loss"), "no held-out loss.*'loss=Train Loss'"),
        (CLEAN.replace("run", "eval_loss"), "several columns that may be loss: loss, eval_loss"),
        (CLEAN.replace("run,N", "params,model size"), "several columns that may be N"),
        (CLEAN.replace("run", "N"), "Rename all but one"),
        (CLEAN.replace("N,", "size,"), "no column N. Its columns are run, size"),
        (CLEAN.replace("D_unique,D_total", "D,T"), "several columns that may be tokens: D, T"),
        (CLEAN.replace("D_unique", "uniq_toks"), "uniq_toks suggests repeats"),
        (CLEAN.replace("D_unique", "tokens"), "tokens suggests repeats"),
        ("N,tokens,epochs,loss\n9,8,1,3\n9,8,4,3", "line 3.*epochs is 4.*--column D_total=tokens"),
        ("N,D_total,epochs,loss\n9,8,,3", "line 2.*depends on epochs"),
        (CLEAN.splitlines()[0], "has no rows"),
        ("\n", "is empty"),
        (CLEAN.encode("utf-16"), "Save it as 'CSV UTF-8'"),
        (b"PAR1 and no more", "Cannot read"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_by_its_place(read, text, message):
    with pytest.raises(ExposureError, match=message) as refusal:
        read(text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("header", "cells", "columns", "counts", "note"),
    [
        ("tokens", "8", {}, (8, 8), "taken for both"),
        ("D_total", "8", {}, (8, 8), "taken for both"),
        ("D,epochs", "8,1", {}, (8, 8), "worked out"),
        ("D_total,Epochs", "8,4", {}, (2, 8), "worked out"),
        ("D_total,epochs", "8,0.5", {}, (8, 8), "worked out"),
        ("D,T", "2,8", {"D_unique": "D"}, (2, 8), "T was taken for D_total"),
        ("D_unique,epochs", "8,4", {}, (8, 32), "worked out"),
        ("tokens,epochs", "8,4", {"D_unique": "tokens"}, (8, 32), "worked out"),
        ("tokens,laps", "8,4", {"d_total": "Tokens", "epochs": "laps"}, (2, 8), "worked out"),
    ],
)
def test_one_token_column(read, header, cells, columns, counts, note):
    table = read(f"N,loss,{header}\n9,3,{cells}", columns=columns)
    assert (*table.columns["D_unique"], *table.columns["D_total"]) == counts
    assert note in " ".join(table.notes)


def test_a_training_loss_is_used_when_asked_for(read):
    table = read(CLEAN.replace("loss", "train_loss"), columns={"loss": "train_loss"})
    assert values(table) == VALUES
    assert table.notes == ["train_loss is a training loss, not a held-out one."]


FILTERED = """run;size;tokens;loss;ok;lr;label
a;350M;2e10;3,25;TRUE;0,01;1B
b;1,3B;2e10;;False;0,1;1B
c;7B;2e10;2,5;true;;7B
"""


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("ok", "ac"),
        ("loss IS NOT NULL AND N > 1e9", "c"),
        ("size < 1e9 -- small", "a"),
        ("lr < 0.05", "a"),
        ("label = '7B'", "c"),
        ("label > 2e9", "c"),
        ("epochs = 1 AND ok", "ac"),
        ("D_total / N > 20 OR run = 'c'", "ac"),
        ("loss = (SELECT min(loss) FROM runs)", "c"),
    ],
)
def test_a_filter_sees_numbers_and_comes_before_the_checks(read, where, kept):
    assert read(FILTERED, columns={"N": "size"}, where=where).names == list(kept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "N > 1e12"}, "No row meets"),
        ({"where": "sise > 1"}, "The filter.*sise.*run, N, D_unique"),
        ({"where": "N >"}, "The filter"),
        ({"columns": {"params": "N"}}, "OURS=YOURS"),
        ({"columns": {"N": "params"}}, "no columns named 'params'"),
        ({"wehre": "N > 1"}, "no option wehre"),
        ({"loss": "best"}, "--loss is for ledgers"),
    ],
)
def test_bad_options(read, options, message):
    with pytest.raises(ExposureError, match=message):
        read(CLEAN, **options)


def test_an_unreadable_number_does_not_vanish_in_a_filter(read):
    with pytest.raises(ExposureError, match=r"line 3.*'1.3 Mrd'"):
        read(CLEAN.replace("1300000000", "1.3 Mrd"), where="N > 1e6")


def test_every_kind_of_source(tmp_path):
    frame = pd.DataFrame(VALUES)
    pq.write_table(pa.table(VALUES), tmp_path / "all.parquet")
    frame[:1].to_csv(tmp_path / "a.csv")
    frame[1:].rename(columns={"N": "params"}).to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    halves = [tmp_path / "a.csv", str(tmp_path / "b.csv"), tmp_path / "a.csv"]
    typed = VALUES | {"N": ["350M", np.int64(1_300_000_000)], "D_total": 2e10}
    for source in (
        *(frame, frame.convert_dtypes(), frame.to_dict("records"), [frame[:1], frame[1:]]),
        *(pa.table(VALUES), typed, tmp_path / "all.parquet", halves),
    ):
        table = read_table(source, need=JOINT)
        assert values(table) == VALUES
        assert json.loads(json.dumps(table.describe()))["rows"] == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame(VALUES | {"loss": [3, pd.NA]}, index=[7, 9]), "index 9: loss is missing"),
        (VALUES | {"loss": [3.0]}, "differ in length"),
        (VALUES | {"N": [True, True]}, "not a finite number"),
        (np.ones((2, 4)), "ndarray is not a run table"),
        ([], "has no rows"),
        ("nowhere.csv", "Cannot read nowhere.csv"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(ExposureError, match=message):
        read_table(source, need=JOINT)


def test_sizes_that_look_abbreviated_are_remarked_on():
    (note,) = read_table(VALUES | {"N": [0.35, 1.3]}, need=JOINT).notes
    assert note.startswith("N is at most 1.3.")


def test_groups():
    rows = {"N": [1e6, 1e6, 2e6, 3e6], "tokens": 5, "loss": [3, 2, 2, 1], "vocab size": "32k"}
    table = read_table(rows, need=JOINT)
    assert (table.groups.tolist(), table.vocab_size) == ([0, 0, 1, 2], 32_000)
    named = read_table(rows | {"Group": ["a", "b", None, "a"]}, need=JOINT)
    assert named.groups.tolist() == [0, 1, 2, 0]


def test_a_histogram_must_agree_with_the_counts():
    rows = [{"D_unique": 10, "D_total": 25, "multiplicity": {1: 5, 4: 5}}]
    assert read_table(rows, need=["multiplicity"]).columns["multiplicity"][0] == {1: 5, 4: 5}
    for wrong in ({1: 10}, "many", {0: 10}, None):
        with pytest.raises(ExposureError, match="index 1: multiplicity is not"):
            read_table([*rows, rows[0] | {"multiplicity": wrong}], need=["multiplicity"])


def test_a_table_past_the_limits_is_refused(read):
    for text in (CLEAN + "c,1,1,1,1\n" * (sheet.MAX_ROWS + 99), "N," * (sheet.MAX_COLUMNS + 1)):
        with pytest.raises(ExposureError, match="larger than a run table may be"):
            read(text)


@pytest.mark.skipif(
    not grids.FOLDER.is_dir(), reason="the public grids are not beside the repository"
)
@pytest.mark.parametrize(
    ("name", "need"),
    [
        *[(name, JOINT) for name in ("chinchilla", "muennighoff", "gadre")],
        ("routed", ("N", "experts", "loss")),
        ("learning_curves", ("x", "loss")),
    ],
)
def test_the_public_grids_read_as_arrow_reads_them(name, need):
    table = read_table(grids.FOLDER / f"{name}.csv", need=need)
    assert values(table) == {column: grids.grid(name)[column].tolist() for column in need}
