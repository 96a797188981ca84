"""A journal on an object store. Nothing can be appended there, so it lies in pieces."""

import re
from dataclasses import dataclass

from .layout import WriterId, parse_name

_NAME = re.compile(r"(.*\.journal)\.(\d+)-(\d+)")
# Each piece is at least this many times the next, so n uploads leave about log(n) pieces.
_RATIO = 4


@dataclass(frozen=True, order=True)
class Piece:
    """A range of a journal's bytes. Frames never change, so pieces that overlap agree."""

    writer: WriterId
    part: int
    start: int
    stop: int

    @property
    def name(self) -> str:
        return f"{self.writer.journal(self.part)}.{self.start}-{self.stop}"


def parse_pieces(names: list[str]) -> list[Piece]:
    matches = filter(None, map(_NAME.fullmatch, names))
    return sorted(
        Piece(*journal, int(match[2]), int(match[3]))
        for match in matches
        if (journal := parse_name(match[1]))
    )


def absorb(new: Piece, earlier: list[Piece]) -> Piece:
    """`new`, grown backwards over the earlier pieces that are not much larger than it."""
    start = new.start
    for piece in reversed(earlier):
        if piece.stop - piece.start >= _RATIO * (new.stop - start):
            break
        start = min(start, piece.start)
    return Piece(new.writer, new.part, start, new.stop)
