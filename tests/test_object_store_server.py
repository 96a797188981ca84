"""A real S3 server on loopback, for the tests of object stores."""

import json
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import REPOSITORY
from pyarrow import fs

WEED = shutil.which("weed") or shutil.which(REPOSITORY / "build" / "seaweedfs" / "bin" / "weed")
KEY, SECRET, READER = "the-key", "hush/hush+1", "reader-key"
_LISTENERS = [f"{s}.port{g}" for s in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in sockets:
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in sockets]


def eventually(condition, what):
    deadline = time.monotonic() + 180
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.1)
    return result


class Server:
    """SeaweedFS, with one bucket, which is named `bucket`."""

    def __init__(self, folder):
        if WEED is None:
            pytest.skip("SeaweedFS's `weed` is not installed; .ci/run shows how to install it")
        self.folder = folder
        users = ((KEY, ["Admin", "Read", "Write", "List"]), (READER, ["Read", "List"]))
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": may}
            for key, may in users
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        self._processes = {}
        for _ in range(3):  # another process may take a port first
            self._ports = dict(zip(_LISTENERS, free_ports(len(_LISTENERS)), strict=True))
            self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
            self._start_storage()
            if self.start():
                return
            self.close()
        pytest.fail((folder / "log").read_text()[-2000:])

    def _start_storage(self):
        options = {name: port for name, port in self._ports.items() if "s3" not in name}
        options |= {
            "filer": "true",
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "dir": ".",
            "filer.localSocket": "filer.sock",
            "master.volumeSizeLimitMB": 256,
            "master.electionTimeout": "200ms",
            "master.heartbeatInterval": "50ms",
            "volume.minFreeSpace": "10MiB",
        }
        self._run("server", options)

    def start(self):
        """The S3 server is a process of its own, because the storage takes 15 s to warm up."""
        ports = self._ports
        options = {"port": ports["s3.port"], "port.grpc": ports["s3.port.grpc"], "port.iceberg": 0}
        options["filer"] = f"127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}"
        self._run("s3", options | {"config": "s3.json", "localSocket": "s3.sock"})
        self.files = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )
        try:
            eventually(lambda: not self._is_running() or self._takes_writes(), "SeaweedFS")
        except BaseException:
            self.close()
            raise
        return self._is_running()

    def _run(self, command, options):
        flags = [f"-{name}={value}" for name, value in options.items()]
        with open(self.folder / "log", "ab") as log:
            self._processes[command] = subprocess.Popen(
                [WEED, command, "-ip.bind=127.0.0.1", *flags],
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )

    def _is_running(self):
        return all(process.poll() is None for process in self._processes.values())

    def _takes_writes(self):
        try:
            self.files.create_dir("bucket")
            for _ in range(2):  # it takes one write before it has warmed up
                self.put("bucket/probe", b"probe")
        except OSError:
            return False
        return True

    def put(self, name, data):
        with self.files.open_output_stream(name) as stream:
            stream.write(data)

    def names(self, prefix):
        found = self.files.get_file_info(fs.FileSelector(prefix, True, recursive=True))
        return sorted(info.path.removeprefix(f"{prefix}/") for info in found if info.is_file)

    def url(self, run, key=KEY, secret=SECRET):
        return f"s3://{key}:{secret}@{run}?endpoint_override={self.endpoint}&region=us-east-1"

    def freeze(self):
        self._processes["s3"].send_signal(signal.SIGSTOP)

    def thaw(self):
        self._processes["s3"].send_signal(signal.SIGCONT)

    def kill(self, command="s3"):
        self._processes[command].kill()
        self._processes[command].wait()

    def close(self):
        for command in self._processes:
            self.kill(command)
        for name, port in self._ports.items():  # it has no option for where these go
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
