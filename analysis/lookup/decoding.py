"""From token ids to text, with the user's tokenizer or the one that the index names."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from exposure.corpus.formats.tokenizer import Tokenizer, load_tokenizer, recorded_tokenizer
from exposure.errors import ExposureError

if TYPE_CHECKING:
    from exposure import Corpus

Decoder = Callable[[Sequence[int]], str]


def open_tokenizer(corpus: "Corpus | None", tokenizer: Any = None) -> Tokenizer | None:
    """Only a name that the user passes may be downloaded."""
    known = None if corpus is None else corpus.tokenizer
    if corpus is not None and known and (tokenizer is None or tokenizer == known["name"]):
        found = recorded_tokenizer(known, corpus.path)
        if found is not None:
            return found
    if tokenizer is None:
        return None
    given = load_tokenizer(tokenizer)
    if corpus is not None:
        require_same_vocabulary(given, corpus)
    return given


def require_same_vocabulary(given: Tokenizer, corpus: "Corpus") -> None:
    if (known := corpus.tokenizer) and given.record["hash"] != known["hash"]:
        raise ExposureError(
            f"The corpus was tokenized with {known['name'] or 'another tokenizer'}, and the "
            f"vocabulary of {given.record['name'] or 'this one'} differs. Pass the corpus's."
        )


def open_decoder(corpus: "Corpus | None", tokenizer: Any = None) -> Decoder | None:
    found = open_tokenizer(corpus, tokenizer)
    return None if found is None else found.decode


def why_no_tokenizer(corpus: "Corpus | None") -> str:
    if corpus is not None and corpus.tokenizer and (name := corpus.tokenizer["name"]):
        return f"The corpus's tokenizer, {name}, is not on this machine: pass it as --tokenizer."
    return "No tokenizer is recorded: pass --tokenizer."
