"""What `find` looks for, as tokens. Text has other tokens at its edges when it stands in more."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from operator import index
from typing import Any

from exposure.corpus.formats.tokenizer import Tokenizer
from exposure.errors import ExposureError

_LONGEST_EDGE = 6  # tokens, for scripts that have no spaces
_LARGEST_ID = (1 << 31) - 1


@dataclass(frozen=True)
class Form:
    """One way to tokenize it. The tokens from `first` to `stop` are the same in any context."""

    ids: list[int]
    first: int
    stop: int


@dataclass(frozen=True)
class Sought:
    forms: list[Form]  # positions in a result count the tokens of the first
    tokenizer: Tokenizer | None  # if it was text
    as_given: list[int]  # with any blanks or delimiters around it

    @property
    def ids(self) -> list[int]:
        return self.forms[0].ids


def from_text(text: str, tokenizer: Tokenizer) -> Sought:
    bare = text.strip()
    words = re.findall(r"\s*\S+", bare)
    if not words:
        raise ExposureError("The text is empty. Pass some to look for.")
    texts = [text, bare, f" {bare}", words[0], f" {words[0]}", words[-1]]
    as_given, plain, spaced, *edges = tokenizer.encode(texts).to_pylist()
    if not plain:
        raise ExposureError("The tokenizer makes no tokens of the text. Pass other text.")
    merges = tokenizer.record["name"] != "bytes"
    *heads, tail = (min(len(edge), _LONGEST_EDGE) * merges for edge in edges)
    forms = [Form(plain, heads[0], len(plain) - tail)]
    if spaced[-len(plain) :] != plain:
        forms.append(Form(spaced, heads[1], len(spaced) - tail))
    return Sought(forms, tokenizer, as_given)


def from_tokens(tokens: Any, delimiters: Iterable[int | None]) -> Sought:
    """Delimiters at the edges are dropped, because loaders add and remove them."""
    try:
        given = [index(token) for token in getattr(tokens, "tolist", lambda: tokens)()]
    except TypeError:
        given = []
    if not given or not 0 <= min(given) <= max(given) <= _LARGEST_ID:
        raise ExposureError(f"The tokens are {tokens!r:.60}. Pass a list of token ids.")
    special = set(delimiters)
    plain = [at for at, token in enumerate(given) if token not in special]
    ids = given[plain[0] : plain[-1] + 1] if plain else given
    return Sought([Form(ids, 0, len(ids))], None, given)
