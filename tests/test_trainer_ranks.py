"""The Trainer adapter on two processes. One launch of trainers.py runs every scenario."""

import json
import os
import subprocess
import sys

import trainers
from helpers import codes, column
from trainers import MODES, OFFLINE, counts, expected, figures, llama

from exposure.analysis import audit


def launch(root):
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **OFFLINE}
    ranks = []
    try:
        for rank in "01":
            env = os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}
            with open(root / f"rank{rank}.log", "w") as log:
                command = [sys.executable, trainers.__file__, root]
                ranks.append(subprocess.Popen(command, env=env, stdout=log, stderr=log))
        for rank, process in enumerate(ranks):
            assert process.wait(300) == 0, (root / f"rank{rank}.log").read_text()[-3000:]
    finally:
        for process in ranks:
            process.kill()
    return [json.loads((root / f"rank{rank}.json").read_text()) for rank in "01"]


def test_two_processes(tmp_path):
    first, second = launch(tmp_path)
    audits = {name: audit(tmp_path / name) for name in (*MODES, "table", "stream", "fsdp")}
    for name, result in audits.items():
        docs, terms = (first[name][key] + second[name][key] for key in ("docs", "terms"))
        assert counts(result) == expected(docs, terms), name
        assert not codes(result, "warning", "error"), name
        by_rank = "SELECT sum(loss_tokens) FROM steps GROUP BY rank ORDER BY rank"
        assert column(tmp_path / name, by_rank) == [first[name]["terms"], second[name]["terms"]]

    assert audits["fsdp"].manifest["model"]["n_params"] == llama().num_parameters()

    for mode in MODES:
        names = column(tmp_path / mode, "SELECT name FROM evals ORDER BY time")
        assert (audits[mode].steps, names) == (8, ["val"] * 4 + ["test"])

    for name in ("table", "stream"):
        whole, resumed = audits[name], audit(tmp_path / f"{name}-resumed")
        assert figures(resumed) == figures(whole), name
        lost = column(tmp_path / name, "SELECT sum(tokens) FROM steps WHERE step = 3")
        assert [resumed.rolled_back_tokens] == lost

    for rank in (first, second):
        assert rank["weights"][0] == rank["weights"][1]
        assert rank["collectives"][0] == rank["collectives"][1] > 0
