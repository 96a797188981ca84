"""Import rules, the examples, and the package as it is installed."""

import ast
import html
import json
import os
import re
import shutil
import sysconfig
from pathlib import Path

import pytest
from helpers import REPOSITORY, column, record, run_python

from exposure.analysis import audit
from exposure.examples import language_model

FORBIDDEN = {
    "exposure": ("exposure.analysis", "exposure.integrations", "exposure.cli", "exposure.examples"),
    "analysis": ("torch", "exposure.recording", "exposure.integrations", "exposure.cli"),
    "integrations": ("exposure.analysis", "exposure.cli"),
}


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_point_one_way(folder):
    paths = [p for p in (REPOSITORY / folder).rglob("*.py") if p.parent.name != "cli"]
    assert paths
    for path in paths:
        package = ["exposure"] * (folder != "exposure") + [
            *path.relative_to(REPOSITORY).parent.parts
        ]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, module = getattr(node, "level", 0), getattr(node, "module", None)
                base = package[: len(package) - level + 1] if level else []
                names = [".".join(filter(None, [*base, module, a.name])) for a in node.names]
                assert not [name for name in names if name.startswith(FORBIDDEN[folder])], path


def test_an_audit_never_imports_torch(run):
    record(run, [{"input_ids": [[1, 2]]}], identity="document")
    done = run_python(
        "-c",
        "import sys, exposure.cli.main\n"
        "assert not {'numba', 'duckdb', 'numpy'} & set(sys.modules)\n"
        "from exposure.analysis import audit\n"
        "print(audit(sys.argv[1]).D_unique, 'torch' in sys.modules)",
        run,
    )
    assert done.stdout == "2 False\n", done.stderr


def test_the_packer_example(run):
    done = run_python(REPOSITORY / "examples" / "custom_packer.py", run)
    assert done.returncode == 0, done.stderr
    size = sum(p.stat().st_size for p in Path(sysconfig.get_path("stdlib")).glob("json/*.py"))
    result = audit(run)
    assert (result.identity, result.findings) == ("source", [])
    assert result.D_total == 2 * ((size + 5) // 128 * 128)
    assert size - 128 < result.D_unique <= size
    assert result.multiplicity[2] > size - 2 * 128


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs")
    shutil.copytree(REPOSITORY, source, ignore=junk)
    for command in (
        ["build", "--no-isolation", "--outdir", tmp_path, source],
        [
            "pip",
            "install",
            "--no-deps",
            "--no-index",
            "-f",
            tmp_path,
            "-t",
            site,
            "exposure-ledger",
        ],
    ):
        done = run_python("-m", *command, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    # -S leaves out the editable install's import hook, so only the wheel can supply the package.
    paths = os.pathsep.join(
        [str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    )
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": paths}}
    done = run_python("-S", site / "bin" / "exposure", "demo", "--json", **options)
    assert done.returncode == 0, done.stderr

    texts, printed = language_model.library_texts(), json.loads(done.stdout)
    for source, count, passes in (("docstrings", 1200, 3), ("messages", 200, 9)):
        drawn, found = texts[source][:count], printed["sources"][source]
        assert found["D_unique"] == pytest.approx(sum(len(t) + 1 for t in set(drawn)), rel=0.002)
        assert found["D_attributed"] == pytest.approx(
            passes * sum(len(t) + 1 for t in drawn), rel=0.01
        )
    assert {finding["severity"] for finding in printed["findings"]} == {"info"}
    losses = column(tmp_path / "runs" / "demo", "SELECT loss FROM evals ORDER BY step")
    assert losses[2] < losses[0] < 3.5

    bug = printed["bug"]
    faults = [finding["code"] for finding in bug["findings"] if finding["severity"] != "info"]
    assert faults == ["early_repeat"]
    assert bug["epochs"] == pytest.approx(2, rel=0.002)
    healthy, faulty = ((tmp_path / path).read_text("utf-8") for path in printed["reports"])
    assert "Passed, with no fault found" in healthy
    assert "Failed, with 1 error" in faulty
    quoted = [html.unescape(text) for text in re.findall(r"<blockquote[^>]*>([^<]*)", healthy)]
    assert {text.encode() for text in quoted} & set(texts["messages"])


def test_kernels_run_where_nothing_can_be_cached():
    # Numba has nowhere to cache a function with no source file, just as on a read-only disk.
    done = run_python(
        "-c", "from exposure.kernels import kernel; print(kernel(lambda x: x + 1)(2))"
    )
    assert done.stdout == "3\n", done.stderr
