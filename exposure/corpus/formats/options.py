"""How files are to be read: the options of `exposure index`."""

from dataclasses import dataclass, field
from typing import Any

from ...checks import whole_number
from ...errors import ExposureError
from ..collector import MAX_TOKEN_ID
from .tokenizer import Tokenizer, load_tokenizer

DTYPES = ("uint8", "uint16", "uint32", "int32", "int64")
SPLITS = ("file", "line", "paragraph")


@dataclass
class ReadOptions:
    tokenizer: Any = None
    eos_id: int | None = None
    bos_id: int | None = None
    dtype: str | None = None
    column: str | None = None
    name_column: str | None = None
    source_column: str | None = None
    split: str = "file"
    given_eos_id: int | None = field(init=False, default=None)  # not a tokenizer's, nor a guess
    opener: int | None = field(init=False, default=None)  # found in an earlier llm.c shard
    encoder: Tokenizer | None = field(init=False, default=None)
    tokenizer_record: dict[str, Any] | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        for name, value, choices in (("dtype", self.dtype, DTYPES), ("split", self.split, SPLITS)):
            if value is not None and value not in choices:
                raise ExposureError(f"--{name} is {value!r}. Choose from: {', '.join(choices)}.")
        for name in ("eos_id", "bos_id"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, whole_number(name, value))
                if value > MAX_TOKEN_ID:
                    raise ExposureError(
                        f"{name} is {value:,}. Pass a token id, from 0 to {MAX_TOKEN_ID:,}."
                    )
        self.given_eos_id = self.eos_id
        if self.tokenizer is not None:
            self.encoder = load_tokenizer(self.tokenizer)
            self.tokenizer_record = self.encoder.record
            self.eos_id = self.encoder.eos_id if self.eos_id is None else self.eos_id
