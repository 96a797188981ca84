"""A ledger's prefix on an S3-compatible store."""

import hashlib
import inspect
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import parse_qsl, unquote

from ..checks import URL, shown
from ..errors import ExposureError

CONNECT_SECONDS, REQUEST_SECONDS = 5, 10  # the second is how long a request may make no progress
_CHUNK = 1 << 20
_OPTIONS = ("endpoint_override", "scheme", "region", "tls_ca_file_path")
_OUTAGE = re.compile(
    r"NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|THROTTLING|REQUEST_TIMEOUT"
    r"|HTTP status (5\d\d|429)|curlCode"
)


class StoreDown(ExposureError):
    """The store did not answer, which is no mistake of the user's."""


class Bucket:
    """Names are relative to the ledger. Failures are OSError, which `explain` puts into words."""

    def __init__(self, url: str) -> None:
        self.url = shown(url)
        parts = URL.fullmatch(url)
        if parts is None or parts["scheme"].lower() != "s3":
            raise ExposureError(
                f"{self.url} is a URL, but not an s3:// one. Pass s3://BUCKET/RUN or a local path."
            )
        folders = [name for name in unquote(parts["path"]).split("/") if name]
        if not folders or {".", ".."} & set(folders) or re.search("[:@]", folders[0]):
            raise ExposureError(
                "The s3:// URL is malformed. Write s3://BUCKET/RUN, or s3://KEY:SECRET@BUCKET/RUN."
            )
        self._bucket, self._prefix = folders[0], "/".join(folders)
        self._options: dict[str, Any] = dict(parse_qsl(parts["query"] or ""))
        if self._options.keys() - set(_OPTIONS):
            raise ExposureError(
                f"The URL of {self.url} has an unknown option. Use only {', '.join(_OPTIONS)}."
            )
        for option, variables in (
            ("endpoint_override", ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")),
            ("region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
        ):
            if value := next(filter(None, map(os.environ.get, variables)), None):
                self._options.setdefault(option, value)
        if "endpoint_override" in self._options:
            self._options.setdefault("region", "us-east-1")
        if "region" not in self._options:  # looking it up would fail when the store is down
            raise ExposureError(
                f"{self.url} is a URL with no region or endpoint. Add ?region=NAME or "
                "?endpoint_override=URL, set AWS_REGION or AWS_ENDPOINT_URL, or pass a local path."
            )
        if parts["key"] is not None:
            self._options["access_key"] = unquote(parts["key"])
            self._options["secret_key"] = unquote(parts["secret"])

    @property
    def folder_name(self) -> str:
        """Depends on the endpoint and the prefix, and not on the keys."""
        host = self._options.get("endpoint_override", "").rpartition("://")[2].rstrip("/")
        digest = hashlib.blake2b(f"{host}/{self._prefix}".encode(), digest_size=6).hexdigest()
        return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', self._prefix)[-80:]}-{digest}"

    def require_bucket(self) -> None:
        """Some stores would create it on the first write, and hide a typing mistake."""
        try:
            missing = self._files.get_file_info(self._bucket).type.name == "NotFound"
        except OSError as error:
            if _OUTAGE.search(str(error)):
                raise
            return  # Keys may be good for a prefix alone. If not, the next request says why.
        if missing:
            raise ExposureError(
                f"The bucket {self._bucket!r} of {self.url} does not exist. Create it, or correct "
                "the URL."
            )

    def names(self, folder: str) -> list[str]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(f"{self._prefix}/{folder}", allow_not_found=True)
        found = self._files.get_file_info(selector)
        return sorted(f"{folder}/{info.base_name}" for info in found if info.is_file)

    def size(self, name: str) -> int | None:
        info = self._files.get_file_info(f"{self._prefix}/{name}")
        return int(info.size) if info.is_file else None

    def read(self, name: str) -> Iterator[bytes]:
        with self._files.open_input_stream(f"{self._prefix}/{name}", compression=None) as stream:
            while chunk := stream.read(16 * _CHUNK):
                yield chunk

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        size = 0
        with self._files.open_output_stream(f"{self._prefix}/{name}", compression=None) as stream:
            for chunk in chunks:
                size += stream.write(chunk)
        if self.size(name) != size:  # the caller is about to delete its own copy
            raise OSError(f"the store did not keep all of {name}")

    def upload(self, root: Path, name: str) -> None:
        with open(root / name, "rb") as file:
            self.write(name, chunks_of(file, 0, os.fstat(file.fileno()).st_size))

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(f"{self._prefix}/{name}")

    def cause(self, error: BaseException) -> str:
        text = " ".join(str(error).split()).rstrip(".")
        return text[max(text.find("AWS Error"), 0) :]

    def explain(self, error: OSError) -> ExposureError:
        if _OUTAGE.search(str(error)):
            return StoreDown(
                f"The store of {self.url} does not answer ({self.cause(error)}). Check its "
                "endpoint, or try again later."
            )
        return ExposureError(
            f"Cannot use {self.url} ({self.cause(error)}). Check the keys, their permissions and "
            "the region."
        )

    @cached_property
    def _files(self) -> Any:
        from pyarrow import fs

        options = dict(self._options)
        try:
            # One request for a small file, in place of three. Older versions lack the option.
            if "allow_delayed_open" in (inspect.getdoc(fs.S3FileSystem) or ""):
                options["allow_delayed_open"] = True
            return fs.S3FileSystem(
                **options,
                connect_timeout=CONNECT_SECONDS,
                request_timeout=REQUEST_SECONDS,
                retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
                background_writes=False,  # would hold a whole file in memory for a slow store
            )
        except (ImportError, TypeError, ValueError) as error:
            raise ExposureError(
                f"pyarrow cannot open {self.url}: {error}. Correct the URL, or install a recent "
                "pyarrow with S3 support."
            ) from None


def chunks_of(file: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    file.seek(start)
    for place in range(start, stop, _CHUNK):
        yield file.read(min(_CHUNK, stop - place))
