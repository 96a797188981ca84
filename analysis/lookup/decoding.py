"""From token ids to text, with the user's tokenizer or the one that the index names."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from exposure.corpus.formats.tokenizer import Tokenizer, load_tokenizer, local_tokenizer
from exposure.errors import ExposureError

if TYPE_CHECKING:
    from exposure import Corpus

Decoder = Callable[[Sequence[int]], str]


def open_tokenizer(corpus: "Corpus | None", tokenizer: Any = None) -> Tokenizer | None:
    """Only a name that the user passes may be downloaded."""
    if corpus is None:
        return None if tokenizer is None else load_tokenizer(tokenizer)
    known = corpus.tokenizer or {"name": None, "hash": None}
    name = known["name"] if tokenizer is None else tokenizer
    found = local_tokenizer(name, corpus.path, known["hash"]) if isinstance(name, str) else None
    if tokenizer is not None:
        found = found or load_tokenizer(tokenizer)
        require_same_vocabulary(found, corpus)
    return found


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
