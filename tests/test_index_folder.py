"""An index is whole or absent, notices changes, and costs the user nothing that was there."""

import json
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli
from samples import DOCUMENTS, EOS, SAMPLES, assert_holds, write_bare

from exposure import Corpus, ExposureError

OTHERS = DOCUMENTS[:3]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start(*arguments):
    command = [sys.executable, "-m", "exposure.cli", "index", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_changed_file_is_noticed_and_a_copy_is_not(tmp_path):
    path = write_bare(tmp_path / "train.bin", DOCUMENTS * 2000)
    data, built = path.read_bytes(), Corpus.from_files(path, tmp_path / "index")
    # Byte 10,000 lies between the stretches that every opening reads.
    for changed in (data[:10_000] + b"??" + data[10_002:], data[:-2], data + data):
        path.write_bytes(changed)
        os.utime(path, (1, 1))
        with pytest.raises(ExposureError, match=r"train\.bin has changed"):
            Corpus(built.path)
    path.unlink()
    with pytest.raises(ExposureError, match=r"train\.bin has gone"):
        Corpus(built.path)
    assert Corpus(built.path, check_files=False).tokens == len(data) // 2
    path.write_bytes(data)
    assert pickle.loads(pickle.dumps(built)).hash == built.hash


def test_an_index_moves_alone_or_with_its_files(tmp_path):
    Corpus.from_files(write_bare(tmp_path / "a/train.bin"), tmp_path / "a/index")
    assert_holds(Corpus(shutil.copytree(tmp_path / "a/index", tmp_path / "alone")), DOCUMENTS)
    assert_holds(Corpus((tmp_path / "a").rename(tmp_path / "b") / "index"), DOCUMENTS)


def test_a_file_that_is_still_being_written_is_refused(tmp_path):
    def grow(*_):
        with open(tmp_path / "train.bin", "ab") as file:
            file.write(b"ab")

    with pytest.raises(ExposureError, match=r"train\.bin changed while"):
        Corpus.from_files(write_bare(tmp_path / "train.bin"), tmp_path / "index", progress=grow)


def test_a_damaged_index_is_refused_and_can_be_rebuilt(run):
    for path in sorted(Corpus.build(DOCUMENTS, run).path.iterdir()):
        if path.name != "index.json" and (data := path.read_bytes()):
            path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
            with pytest.raises(ExposureError, match=f"{path.name} is missing or damaged"):
                Corpus(run)
            assert_holds(Corpus.build(DOCUMENTS, run), DOCUMENTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"exposure_corpus_format": 99}', "format 99.*Upgrade"),
        ('{"exposure_corpus_format": 1}', "not a corpus index"),
        ('{"exposure_corpus_format": "1"}', "not a corpus index"),
        ('{"exposure_corpus_for', "not a corpus index"),
        ("[]", "not a corpus index"),
    ],
)
def test_an_unreadable_description_is_refused(tmp_path, text, message):
    (tmp_path / "index.json").write_text(text)
    with pytest.raises(ExposureError, match=message):
        Corpus(tmp_path)


def test_only_overwrite_replaces_other_documents(tmp_path):
    folder = Corpus.build(DOCUMENTS, tmp_path / "index").path
    (folder / ".gitignore").write_text("*")
    inode, before = folder.stat().st_ino, contents(tmp_path)
    Corpus.build(DOCUMENTS, folder)
    with pytest.raises(ExposureError, match="--overwrite"):
        Corpus.build(OTHERS, folder)
    with pytest.raises(ExposureError, match="token ids"):
        Corpus.build([[0.5]], folder, overwrite=True)
    with pytest.raises(ExposureError, match="lies in the index"):
        Corpus.from_files(folder / "tokens.bin", folder, overwrite=True)
    assert (folder.stat().st_ino, contents(tmp_path)) == (inode, before)
    assert_holds(Corpus.build(OTHERS, folder, overwrite=True), OTHERS)
    assert (folder / ".gitignore").read_text() == "*"
    assert os.listdir(tmp_path) == ["index"]


def test_the_users_files_are_never_replaced(tmp_path):
    folder = Corpus.build(DOCUMENTS, tmp_path / "index").path

    def interleaved():
        (folder / "notes.txt").write_text("mine")
        yield from OTHERS

    with pytest.raises(ExposureError, match="something other than an index"):
        Corpus.build(interleaved(), folder, overwrite=True)
    before = contents(tmp_path)
    for output in (folder, tmp_path, folder / "notes.txt", folder / "notes.txt/index"):
        with pytest.raises(ExposureError, match=r"something other|Cannot build"):
            Corpus.build(OTHERS, output, overwrite=True)
    assert contents(tmp_path) == before


def test_an_interrupted_replacement_keeps_the_old_index(tmp_path, monkeypatch):
    folder, rename = Corpus.build(DOCUMENTS, tmp_path / "index").path, Path.rename

    def interrupted(path, target):
        rename(path, target)
        if path == folder:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Corpus.build(OTHERS, folder, overwrite=True)
    assert_holds(Corpus(folder), DOCUMENTS)
    assert os.listdir(tmp_path) == ["index"]


def test_a_link_as_the_output_is_followed(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk")
    for documents in (DOCUMENTS, OTHERS):
        Corpus.build(documents, tmp_path / "link", overwrite=True)
        assert_holds(Corpus(tmp_path / "disk"), documents)


def test_more_files_than_descriptors(tmp_path):
    documents = [[number, 300, EOS] for number in range(600)]
    for number, document in enumerate(documents):
        write_bare(tmp_path / f"data/{number:03}.bin", [document])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))
    try:
        corpus = Corpus.from_files(tmp_path / "data", tmp_path / "index", dtype="uint16")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_holds(corpus, documents)


def test_two_processes_replace_one_index_at_once(tmp_path):
    folder = Corpus.build(OTHERS, tmp_path / "index").path
    arguments = (SAMPLES / "megatron/whole", "-o", folder, "--overwrite", "--json")
    jobs = [start(*arguments) for _ in range(2)]
    printed = [json.loads(job.communicate()[0]) for job in jobs]
    assert printed == [Corpus(folder).summary()] * 2
    assert_holds(Corpus(folder), DOCUMENTS)
    assert os.listdir(tmp_path) == ["index"]


def test_sigterm_leaves_nothing(tmp_path):
    path = write_bare(tmp_path / "data/slow.npy")
    os.mkfifo(pipe := path.with_suffix(".csv.gz"))
    job = start(path, "-o", tmp_path / "index")
    with open(pipe, "w"):  # returns when the build has got this far
        assert len(os.listdir(tmp_path)) == 2
        job.terminate()
    job.communicate()
    assert job.returncode == 128 + signal.SIGTERM
    assert os.listdir(tmp_path) == ["data"]


def test_the_command_prints_users_text_as_text(tmp_path):
    path = write_bare(tmp_path / "[red]\x1b[2J\n.bin")
    done = cli("index", path, f"b={SAMPLES}/megatron/whole", "-o", tmp_path / "index")
    assert "12 documents, 198 tokens\n  Without exact duplicates: 5 documents, 80" in done.stdout
    assert "  [red]\\x1b[2J\\n: 6 documents, 99 tokens\n" in done.stdout
    path.write_bytes(path.read_bytes()[:-1])
    done = cli("index", path, "-o", tmp_path / "new")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "[red]\\x1b[2J\\n.bin has 197 bytes" in done.stderr
