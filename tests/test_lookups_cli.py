"""The look-up commands, on documents whose text and names try to be more than text."""

import csv
import io
import json
import re

import pyarrow as pa
import pytest
from helpers import cli, collate
from typer.testing import CliRunner

from exposure import Corpus, ExposureError, Recorder
from exposure.analysis.spreadsheet import write_csv
from exposure.cli.main import app
from exposure.cli.tables import print_table

HOSTILE = [
    "\x1b[2J\x1b]0;title\x07\x9b31m",
    "[bold red]markup[/] [/unopened]",
    "'); DROP TABLE steps; -- \"",
    "=cmd()|' /C calc'!A0",
    "one\n    target | forged\r\nrank 9, micro-batch 9",
    "\u202eright to left\u2066\u2028",
    "@" + " " * 66 + "    target | wrapped",
]
TEXTS = [f"{text} and the rest of document {number}" for number, text in enumerate(HOSTILE)]


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    """Step 1 has them all with no loss targets, and is skipped. Step 2 trains on them."""
    folder = tmp_path_factory.mktemp("it's")
    lines = [{"id": name, "from": name, "text": t} for name, t in zip(HOSTILE, TEXTS, strict=True)]
    (file := folder / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    corpus = Corpus.from_files(file, folder / "c", tokenizer="bytes", source_column="from")
    batch = collate([list(text.encode()) for text in TEXTS])
    for name, order in (("run", 1), ("other", -1)):
        config = {HOSTILE[0]: HOSTILE[::order]}
        with Recorder(folder / name, corpus=corpus, config=config) as rec:
            rec.observe(batch | {"labels": batch["labels"] * 0 - 100})
            rec.step(loss=2.0, skipped=True)
            rec.observe({key: rows[: None if order == 1 else 1] for key, rows in batch.items()})
            rec.step(loss=2.0)
    return folder / "run"


def printed(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False, color=True)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes.decode()


def rows_of(output):
    return list(csv.DictReader(io.StringIO(output, newline="")))


def guarded(text):
    return "'" * text.startswith(("=", "@")) + text


def test_nothing_acts_on_the_terminal(ledger):
    commands = [("show", ledger, "--step", 1, "--full"), ("spikes", ledger)]
    commands += [("diff", ledger, ledger.with_name("other")), ("sql", ledger, "FROM units")]
    commands += [("find", ledger, f"--document={HOSTILE[0]}"), ("find", ledger, TEXTS[5])]
    outputs = [printed(*command).replace("\x1b[0m", "") for command in commands]
    for output in outputs:
        assert output.replace("\n", "").isprintable()
        assert re.search(r"\\x1b\[2J|\\u202e", output)
        assert "\nrank 9" not in output
    assert HOSTILE[1] in outputs[0]


def test_text_cannot_forge_the_marks(ledger, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for step, label, count in ((1, "target", 0), (2, "input ", len(TEXTS))):
        lines = printed("show", ledger, "--step", step, "--full").splitlines()
        assert sum(line.startswith(f"    {label} |") for line in lines) == count
        plain = [re.sub(r"\x1b\[\d+m", "", line) for line in lines if line.startswith("    ")]
        assert max(map(len, plain)) == 80


def test_json_and_csv_hold_the_text_as_it_is(ledger):
    pieces = json.loads(printed("show", ledger, "--step", 2, "--json"))["pieces"]
    assert [[(run["text"], run["target"]) for run in piece["runs"]] for piece in pieces] == [
        # A character belongs to the run that has its last byte.
        [(text[: text[0].isascii()], False), (text[text[0].isascii() :], True)]
        for text in TEXTS
    ]
    rows = rows_of(printed("show", ledger, "--step", 2, "--csv"))
    assert [(row["name"], row["source"], row["text"]) for row in rows] == [
        (guarded(name), guarded(name), guarded(t)) for name, t in zip(HOSTILE, TEXTS, strict=True)
    ]
    query = 'SELECT name AS "=1+1", -unit AS unit FROM units ORDER BY unit DESC'
    assert rows_of(printed("sql", ledger, query, "--csv")) == [
        {"'=1+1": guarded(name), "unit": str(-unit)} for unit, name in enumerate(HOSTILE)
    ]
    assert {row["name"] for row in rows_of(printed("spikes", ledger, "--csv"))} < {
        *map(guarded, HOSTILE)
    }
    rows = rows_of(printed("diff", ledger, ledger.with_name("other"), "--csv"))
    assert json.loads(rows[-1]["a"]) == HOSTILE


def test_every_name_and_text_can_be_found(ledger, tmp_path):
    for name, text in zip(HOSTILE, TEXTS, strict=True):
        rows = rows_of(printed("find", ledger, f"--document={name}", "--csv"))
        assert [(row["step"], row["name"]) for row in rows] == [("2", guarded(name))] * 2
        found = json.loads(printed("find", ledger, text, "--json"))
        assert (found["verdict"], found["places"][0]["name"]) == ("seen", name)
    (file := tmp_path / "text").write_bytes(b"\xef\xbb\xbf" + TEXTS[5].encode() + b"\r\n")
    assert printed("find", ledger, "--file", file).startswith("Seen: all")
    assert printed("find", ledger, "--tokens", list(b"markup")).startswith("Seen: all 6 tokens, 1")
    assert printed("find", ledger, "markup", "--until-step", 1).startswith("Not seen")
    with pytest.raises(ExposureError, match="no document"):
        printed("find", ledger, "--document", "x' OR 1=1 --")
    for option, value in (("--tokens", "1,x"), ("--file", tmp_path), ("--file", ledger / "none")):
        with pytest.raises(ExposureError, match=r"Pass (ids|a text file)"):
            printed("find", ledger, option, value)


def test_the_program_itself(ledger):
    assert cli("find", ledger, "markup").stdout.startswith("Seen")
    result = cli("show", ledger, "--step", 9)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "from 1 to 2" in result.stderr


def test_csv_of_every_type(ledger):
    query = """
        SELECT ['=a'] AS list, {'=k': 1} AS struct, '=e'::ENUM('=e') AS enum, '=b'::BLOB AS blob,
               INTERVAL 1 DAY AS span, -1.5 AS decimal, 'nan'::DOUBLE AS nan, NULL AS nothing,
               DATE '2020-01-02' AS day, '-1' AS text, '' AS text, MAP {'a': 1} AS map
    """
    _, row = csv.reader(io.StringIO(printed("sql", ledger, query, "--csv")))
    assert row[:3] == ['["=a"]', '{"=k": 1}', "'=e"]
    assert row[5:] == ["-1.5", "nan", "", "2020-01-02", "'-1", "", '[["a", 1]]']
    assert not any(cell.startswith("=") for cell in row)
    assert printed("sql", ledger, "SELECT 1 AS a WHERE false", "--csv") == '"a"\n'


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_what_could_pass_for_a_formula(kind):
    risky = ["=1", "+1", "-1", "@a", " =1", "\t1", "\r1", "\n=1", "\u200b=1", "\uff1d1"]
    write_csv(pa.table({"a": pa.array([*risky, "a=1", "'a"], kind)}), file := io.BytesIO())
    cells = [row["a"] for row in rows_of(file.getvalue().decode())]
    assert cells == [*(f"'{text}" for text in risky), "a=1", "'a"]


def test_csv_on_a_terminal_has_its_escapes_spelled_out(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO())
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr("sys.stdout", terminal)
    print_table(pa.table({HOSTILE[0]: HOSTILE}), as_json=False, as_csv=True)
    lines = terminal.buffer.getvalue().decode().splitlines()
    assert len(lines) == len(HOSTILE) + 1
    assert all(map(str.isprintable, lines))
