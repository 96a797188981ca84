"""A piece of a row, and what is known of its place in the corpus."""

from ..corpus.keys import seed_span
from ..corpus.layout import Record, record_type
from ..corpus.texts import Text
from ..kernels import Array, inner
from ..ledger.schema import Placement

# Kinds of piece. From PARTIAL on a piece has a place, and a higher kind has better evidence for it.
(
    UNEXPLAINED,  # not in the corpus
    INSERTED,  # added by the loader
    UNPLACED,  # fits too many places to choose one
    PARTIAL,  # matches, but the text around it does not
    GUESSED,  # one of several places
    BY_SUCCESSION,  # ...that begins the document after its neighbour's
    BY_CONTINUATION,  # ...that continues its neighbour's document
    INFERRED,  # either of those, in a run whose pieces nearly always follow on so
    CERTAIN,  # the only place, and every other was examined
) = range(9)

PLACEMENTS = (
    Placement.UNEXPLAINED,
    Placement.INSERTED,
    Placement.UNPLACED,
    Placement.PARTIAL,
    *[Placement.GUESSED] * 3,
    Placement.INFERRED,
    Placement.MATCHED,
)

PIECE = record_type(
    "row",
    "first",  # and `stop`: offsets into the batch's tokens
    "stop",
    "opens",  # and `closes`: a document boundary is known to lie on that side
    "closes",
    "leads",  # and `trails`: that side is an edge of the row
    "trails",
    "padded",  # the row is shorter than the batch is wide
    "bounded",  # it is all of an example, whose edges the batch marks
    "kind",
    "places",  # how many it fits, or 0 if they were not all examined
    "document",
    "start",
    "size",  # and `body`: the document's
    "body",
    "pinned",  # it is known which copy of the document this is
    "echo",  # and `content`, a hash: kept of the last piece of a batch, for the next batch
    "content",
)

# A batch's array of pieces opens with the last piece of the batch before, and with scratch space.
PREVIOUS, SEGMENT, STRETCH, FOUND, GAP, TRIAL, FIRST_PIECE = range(7)

# One batch's work. `inserted` points to strings of tokens, each after its length; 0 ends them.
# `met` points to a byte for each unit, set once the run has certainly drawn on it.
WORK = record_type(
    "tokens",
    "inserted",
    "met",
    "count",
    "draws",
    "abuts",  # the run has put documents side by side with nothing between them
    "document",  # and `position`: how far a loader that keeps the corpus's order has come
    "position",
)


@inner
def add_piece(work: Record, pieces: Array, within: Record, first: int, stop: int) -> Record:
    work.count += 1
    cut_piece(pieces[work.count - 1], within, first, stop)
    return pieces[work.count - 1]


@inner
def cut_piece(piece: Record, within: Record, first: int, stop: int) -> None:
    """An unexplained piece, which takes from `within` what is known of any side that they share."""
    at_left, at_right = first == within.first, stop == within.stop
    piece.opens, piece.leads = at_left and within.opens != 0, at_left and within.leads != 0
    piece.closes, piece.trails = at_right and within.closes != 0, at_right and within.trails != 0
    piece.row, piece.padded, piece.first, piece.stop = within.row, within.padded, first, stop
    piece.kind = piece.places = piece.pinned = piece.start = piece.size = piece.body = 0
    piece.document, piece.bounded = -1, at_left and at_right and within.bounded != 0


@inner
def put(piece: Record, document: int, start: int, text: Text) -> None:
    piece.document, piece.start, piece.size, piece.body = document, start, text.size, text.body


@inner
def end_of(piece: Record) -> int:
    return int(piece.start + piece.stop - piece.first)


@inner
def is_whole_document(piece: Record) -> bool:
    return bool(piece.kind >= PARTIAL and piece.start == 0 and end_of(piece) >= piece.body)


@inner
def is_telling(index: Record, piece: Record) -> bool:
    """Too long to match by chance."""
    return bool(2 * (piece.stop - piece.first) >= index.gram)


@inner
def is_short(index: Record, piece: Record) -> bool:
    """Too short to be sure of a seed. The last token may be an EOS that no file holds."""
    return bool(piece.stop - piece.first <= seed_span(index))
