"""Moves one writer's files from staging to the bucket, in the order in which they were made."""

import os
from contextlib import suppress
from pathlib import Path

from .bucket import Bucket, chunks_of
from .journal import HEADER_BYTES, open_journal, read_header
from .layout import VIEWS_FILE, WriterId, list_parts
from .pieces import Piece, absorb, parse_pieces


class Shipment:
    """Every step can be repeated, and a file leaves staging only when the bucket has it."""

    def __init__(self, bucket: Bucket, root: Path, writer: WriterId) -> None:
        self._bucket, self._root, self._writer = bucket, root, writer
        self._pieces: list[Piece] = []  # in the bucket
        self._knows_pieces = False  # a request that failed may still have taken effect
        self._sent: dict[str, bytes] = {}

    def announce(self) -> None:
        """As on disk, the journal comes before the first manifest."""
        self._send_journal(0, is_over=False)
        self._send_if_changed(self._writer.manifest)
        self._knows_pieces = True

    def send(self, is_over: bool) -> None:
        """`is_over` says that the writer will add nothing."""
        if not self._knows_pieces:
            listed = parse_pieces(self._bucket.names("journal"))
            self._pieces = [piece for piece in listed if piece.writer == self._writer]
        self._knows_pieces = False
        self._send_if_changed(self._writer.manifest)
        if self._writer.rank == 0:
            self._send_if_changed(VIEWS_FILE)
        journalled = set()
        for part in sorted(list_parts(self._root, "journal", "steps").get(self._writer, ())):
            if self._send_journal(part, is_over):
                journalled.add(part)
            else:
                self._send_part(part)
        for part in {piece.part for piece in self._pieces} - journalled:
            if self._bucket.size(self._writer.sealed("steps", part)) is not None:
                self._delete([piece for piece in self._pieces if piece.part == part])
        self._knows_pieces = True
        if is_over and not journalled:
            (self._root / self._writer.manifest).unlink(missing_ok=True)

    def _send_if_changed(self, name: str) -> None:
        try:
            data = (self._root / name).read_bytes()
        except FileNotFoundError:
            return
        if self._sent.get(name) != data:
            self._bucket.write(name, [data])
            self._sent[name] = data

    def _send_part(self, part: int) -> None:
        names = [name for name in self._writer.part_files(part) if (self._root / name).exists()]
        for name in names:
            self._bucket.upload(self._root, name)
        for name in names:
            (self._root / name).unlink(missing_ok=True)

    def _send_journal(self, part: int, is_over: bool) -> bool:
        """False if it has been sealed."""
        if (file := open_journal(self._root / self._writer.journal(part))) is None:
            return False
        with file:
            header = read_header(file)
            stop = header.written if header else os.fstat(file.fileno()).st_size
            # A piece that is shorter than its name says is how the bucket shows lost rows.
            claimed = stop + (is_over and (header is None or header.incomplete))
            earlier = [piece for piece in self._pieces if piece.part == part]
            start = max((piece.stop for piece in earlier), default=HEADER_BYTES)
            if claimed > start:
                new = absorb(Piece(self._writer, part, start, claimed), earlier)
                self._bucket.write(new.name, chunks_of(file, new.start, stop))
                self._pieces.append(new)
                self._delete([piece for piece in earlier if piece.start >= new.start])
        return True

    def _delete(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self._bucket.delete(piece.name)
            self._pieces.remove(piece)

    def withdraw(self) -> None:
        """Set-up has failed, so no later launch should upload this one."""
        for name in (self._writer.manifest, self._writer.journal(0)):
            with suppress(OSError):
                (self._root / name).unlink()
