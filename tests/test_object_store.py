"""Ledgers on S3, against a real server."""

import json
import os
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from helpers import cli, codes, run_python
from test_attempts import launch, path, train
from test_object_store_server import KEY, READER, SECRET, Server, eventually

from exposure import ExposureError, ExposureWarning, Recorder
from exposure.analysis import audit, leaks, sql
from exposure.checks import shown
from exposure.ledger import store, uploader, writer
from exposure.ledger.bucket import Bucket
from exposure.ledger.layout import WriterId
from exposure.ledger.pieces import Piece, absorb
from exposure.ledger.reader import find_ledger


@pytest.fixture(scope="module", autouse=True)
def no_cloud():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "EXPOSURE_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(uploader, "PAUSE_SECONDS", 0.05)
        patch.setattr(uploader, "CLOSE_SECONDS", 200)
        yield


@pytest.fixture(scope="module")
def server(tmp_path_factory, no_cloud):
    server = Server(tmp_path_factory.mktemp("seaweedfs"))
    yield server
    server.close()


@pytest.fixture
def prefix(tmp_path):
    return f"bucket/{tmp_path.name}"


@pytest.fixture
def url(server, prefix):
    return server.url(prefix)


@pytest.fixture(autouse=True)
def move_to(tmp_path, monkeypatch):
    """A machine is its own state folder."""

    def move_to(machine):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / machine))

    move_to("first")
    return move_to


@contextmanager
def cut_off():
    """The server stays up for others, but this process cannot reach it."""

    def fail(*_):
        raise OSError("AWS Error NETWORK_CONNECTION")

    with pytest.MonkeyPatch.context() as patch, pytest.warns(ExposureWarning) as caught:  # noqa: PT031
        patch.setattr(Bucket, "_files", property(fail))
        yield
    assert "does not answer" in str(caught[0].message)


def staged(folder):
    return [file for file in folder.rglob("*") if file.is_file() and file.name != "views.sql"]


def test_a_run_is_written_resumed_elsewhere_and_audited(server, prefix, url, tmp_path, move_to):
    cursors = launch(url, [1, 2, 3], staging=tmp_path / "staging")
    move_to("second")
    launch(url, [4], cursors[1])
    move_to("third")
    launch(url, [5], resume_step=3)
    move_to("laptop")
    assert (path(url), staged(tmp_path)) == ([1, 2, 4, 5], [])
    names = server.names(prefix)
    assert "views.sql" in names
    assert not [name for name in names if name.startswith("journal")]

    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
    environment = os.environ | keys | {"AWS_ENDPOINT_URL": server.endpoint}
    done = cli("audit", f"s3://{prefix}", "--json", "--check", env=environment)
    assert (done.returncode, json.loads(done.stdout)["rolled_back_tokens"]) == (0, 10)

    launch(url, [6])
    with pytest.raises(ExposureError, match=f"recorded into s3://{prefix} after an earlier one"):
        audit(url)


def test_results_and_messages_never_show_the_keys(url):
    launch(url, [1])
    assert SECRET in url
    with pytest.raises(ExposureError, match="without a held-out set") as refusal:
        leaks(url)
    for text in (audit(url).to_json(), sql(url, "FROM steps").to_pylist(), refusal.value):
        assert SECRET not in str(text)


def test_a_running_job_is_audited_from_the_store(server, prefix, url, move_to, monkeypatch):
    monkeypatch.setattr(writer, "SEAL_BYTES", 12_000)
    with Recorder(url) as rec:
        move_to("laptop")
        for step in range(1, 21):
            train(rec, [step])
            assert not find_ledger(url).lost_since(None)
        eventually(lambda: audit(url).steps == 20, "the upload")
        assert (path(url), audit(url).failed) == (list(range(1, 21)), False)
        assert any(name.startswith("steps") for name in server.names(prefix))


def test_a_day_of_uploads_leaves_few_pieces_and_sends_each_byte_few_times():
    pieces, sent = [], 0
    for minute in range(24 * 60):
        new = absorb(Piece(WriterId(1, "a", 0), 0, minute, minute + 1), pieces)
        pieces = [piece for piece in pieces if piece.start < new.start] + [new]
        sent += new.stop - new.start
        assert [piece.start for piece in pieces] == [0] + [piece.stop for piece in pieces[:-1]]
        assert len(pieces) <= 6  # each is at least four times the next
    assert sent < 20 * 24 * 60


def test_mistakes_in_set_up_raise_at_once_and_show_no_credentials(server, prefix, tmp_path):
    for bad, message in (
        (server.url("no-such-bucket/run"), "'no-such-bucket' .* does not exist"),
        (server.url(prefix, secret=f"{SECRET}@x"), "Check the keys"),
        (server.url(prefix, key=READER), "ACCESS_DENIED"),
        (server.url(prefix) + f"&{SECRET}=1", "unknown option"),
        (server.url(prefix).replace("s3://", "ftp://"), "not an s3:// one"),
    ):
        with pytest.raises(ExposureError, match=message) as caught:
            Recorder(bad)
        assert not [word for word in ("hush", KEY, READER, "\n") if word in str(caught.value)]
    with pytest.raises(ExposureError, match=f"^s3://{prefix} is not a ledger"):
        audit(server.url(prefix))
    assert (staged(tmp_path), server.names(prefix)) == ([], [])


@pytest.mark.parametrize("credentials", ["", "key:a/b@", "key:a@b?c@", "key@", "key:a%2Fb@"])
def test_a_url_is_shown_without_credentials(credentials):
    assert shown(f"s3://{credentials}bucket/run?region=x") == "s3://bucket/run"


def test_forks_to_and_from_a_store(server, prefix, tmp_path, move_to):
    first, second = server.url(f"{prefix}/a"), server.url(f"{prefix}/b")
    launch(first, [1, 2, 3])
    cursors = launch(second, [4, 5], parent=(first, 2))
    server.files.delete_dir(f"{prefix}/a")
    move_to("second")
    launch(second, [6], cursors[0], parent=(first, 2))
    launch(tmp_path / "c", [7], parent=(second, 4))
    assert (path(second), path(tmp_path / "c")) == ([1, 2, 4, 6], [1, 2, 4, 6, 7])
    origin = audit(tmp_path / "c").manifest["forked_from"]
    assert origin == {"path": f"s3://{prefix}/b", "step": 4}
    assert not [file for file in tmp_path.rglob("*") if "hush" in str(file) or KEY in str(file)]


def test_what_a_killed_launch_left_is_audited_here_and_uploaded_by_the_next(url, tmp_path, move_to):
    script = (
        "import os, sys, torch, exposure\n"
        "from exposure.ledger import uploader\n"
        "uploader.Uploader._round = lambda *_: True\n"
        "rec = exposure.Recorder(sys.argv[1], staging=sys.argv[2])\n"
        "for unit in (1, 2):\n"
        "    rec.observe(torch.arange(10)[None], spans=[[(unit, 0, 10)]])\n"
        "    rec.step(); rec.log_eval(unit)\n"
        "rec.state_dict(); os.kill(os.getpid(), 9)"
    )
    done = run_python("-c", script, url, tmp_path / "staging")
    assert done.returncode == -9, done.stderr
    assert path(url) == [1, 2]
    move_to("second")
    launch(url, [3], resume_step=2)
    assert "ledger_gap" in codes(audit(url), "error")
    move_to("first")
    launch(url, [])
    move_to("second")
    assert (path(url), audit(url).failed, staged(tmp_path)) == ([1, 2, 3], False, [])


def test_a_launch_that_met_the_store_down_takes_its_place(url, move_to, monkeypatch):
    def at(time):
        monkeypatch.setattr(store, "time", SimpleNamespace(time=lambda: 2e9 + time))

    at(100)
    cursors = launch(url, [1, 2])
    move_to("slow clock")
    at(0)
    with cut_off():
        launch(url, [3], cursors[0])
    assert path(url) == [1, 3]
    move_to("third")
    at(200)
    with cut_off():
        launch(url, [4, 5], resume_step=2)
    move_to("fourth")
    at(300)
    launch(url, [6], resume_step=3)
    for machine in ("third", "slow clock"):
        move_to(machine)
        launch(url, [])
    assert path(url) == [1, 3, 4, 6]


def test_a_fork_that_met_the_store_down_is_a_gap_until_its_next_launch(url, tmp_path):
    launch(tmp_path / "parent", [1, 2])
    with cut_off():
        launch(url, [3], parent=(tmp_path / "parent", 1))
    assert "ledger_gap" in codes(audit(url), "error")
    launch(url, [], parent=(tmp_path / "parent", 1))
    assert (path(url), audit(url).failed) == ([1, 3], False)


def test_a_lost_object_is_a_gap(server, prefix, url, move_to):
    with Recorder(url) as rec:
        move_to("laptop")
        train(rec, [1, 2])
        eventually(lambda: audit(url).steps == 2, "the upload")
        for name in server.names(f"{prefix}/journal"):
            server.put(f"{prefix}/journal/{name}", b"cut")
        assert "ledger_gap" in codes(audit(url), "error")
    assert not audit(url).failed
    server.files.delete_dir(f"{prefix}/spans")
    assert "ledger_gap" in codes(audit(url), "error")


def test_a_frozen_store_holds_up_neither_a_checkpoint_nor_close(server, url, monkeypatch, move_to):
    rec = Recorder(url)
    monkeypatch.setattr(uploader, "CLOSE_SECONDS", 0.1)
    server.freeze()
    try:
        train(rec, [1, 2])
        with pytest.warns(ExposureWarning, match=r"unfinished.* file\(s\).* wait in /"):
            rec.close()
    finally:
        server.thaw()
    rec._log.writer._uploader._thread.join()
    monkeypatch.setattr(uploader, "CLOSE_SECONDS", 200)
    launch(url, [])
    move_to("laptop")
    assert path(url) == [1, 2]


def test_the_server_is_killed_mid_run_and_comes_back(server, url, tmp_path, move_to, recwarn):
    with Recorder(url) as rec:
        train(rec, [1])
        server.kill()
        try:
            train(rec, [2, 3])
            eventually(lambda: any("Cannot upload" in str(w.message) for w in recwarn), "a warning")
            with pytest.raises(ExposureError, match="does not answer"):
                audit(url)
            Recorder(url).close()  # nor does it stop a launch
        finally:
            assert server.start()
        train(rec, [4])
    shutil.rmtree(tmp_path / "first")
    assert (path(url), audit(url).failed) == ([1, 2, 3, 4], False)
    assert not [warning for warning in recwarn if "hush" in str(warning.message)]
