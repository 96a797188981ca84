"""Which of a table's columns holds what."""

import re
from collections.abc import Mapping, Sequence

from exposure.errors import ExposureError

from .sheet import Sheet, listed

TOKENS = "tokens"  # a count that does not say whether repeats are in it
_HELD_OUT = ("val", "valid", "validation", "eval", "test", "heldout")
_HELD_OUT_LOSS = {name for word in _HELD_OUT for name in (f"{word}loss", f"loss{word}")}
# Without case, spaces or punctuation.
_ALIASES = {
    "run": "name runname runid",
    "N": "params parameters nparams numparams nparameters numparameters totalparams modelsize",
    "active_params": "nactive activeparameters",
    "D_total": "totaltokens tokenstotal tokensseen seentokens tokensprocessed",
    "D_unique": "u uniquetokens tokensunique distincttokens",
    TOKENS: "d t ntokens numtokens traintokens trainingtokens datasetsize datasize",
    "epochs": "epoch nepochs numepochs numtrainepochs passes",
    "loss": " ".join([*_HELD_OUT_LOSS, "finalloss", "bestloss", "finalvalloss", "bestvalloss"]),
    "C": "compute flops flop trainingflops trainingflop",
    "experts": "nexperts numexperts",
    "vocab_size": "vocab vocabulary vocabularysize",
    "x": "",
    "group": "",
    "topology": "",
    "multiplicity": "",
}
STANDARD = tuple(name for name in _ALIASES if name != TOKENS)
_KNOWN = {alias for aliases in _ALIASES.values() for alias in aliases.split()}
_HINTS_AT_REPEATS = re.compile(r"uniq|distinct|epoch|repeat|repetition|^reps?$|^r$")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name


def recognised(name: str, wanted: Sequence[str]) -> bool:
    return plain(name) in _KNOWN or plain(name) in map(plain, (*_ALIASES, *wanted))


class Names:
    """Finds columns by their standard names, in one sheet."""

    def __init__(self, sheet: Sheet, given: Mapping[str, str], wanted: Sequence[str]) -> None:
        self.sheet = sheet
        self.used: dict[str, str] = {}
        self.given: dict[str, int] = {}
        standard = {plain(name): name for name in (*STANDARD, TOKENS, *wanted)}
        for name, theirs in given.items():
            if (ours := standard.get(plain(name))) is None:
                raise ExposureError(
                    f"--column {name}={theirs} sets {name}, which a run table does not have. Write "
                    f"OURS=YOURS, where OURS is one of {', '.join(standard.values())}."
                )
            found = self._called(str(theirs))
            if len(found) != 1:
                raise ExposureError(
                    f"{sheet.name} has {len(found) or 'no'} columns named {theirs!r}, for {ours}. "
                    f"Name one of: {sheet.listed()}."
                )
            self.given[ours] = found[0]

    def find(self, name: str, required: bool = True) -> int | None:
        """Where several columns might be it, that is an error if `required`, and else None."""
        found = [self.given[name]] if name in self.given else self._candidates(name)
        if len(found) > 1 and required:
            choices = [self.sheet.header[index] for index in found]
            fix = f"Choose with --column {'D_total' if name == TOKENS else name}=NAME"
            raise ExposureError(
                f"{self.sheet.name} has several columns that may be {name}: {listed(choices)}. "
                f"{fix if len(set(choices)) > 1 else 'Rename all but one'}."
            )
        if len(found) != 1:
            return None
        self.used[name] = self.sheet.header[found[0]]
        return found[0]

    def missing(self, name: str) -> ExposureError:
        training = [theirs for theirs in self.sheet.header if is_training_loss(theirs)]
        if name == "loss" and training:
            return ExposureError(
                f"{self.sheet.name} has a training loss, {training[0]}, but no held-out loss, and "
                f"repeats drive the two apart. Add one, or pass --column 'loss={training[0]}'."
            )
        return ExposureError(
            f"{self.sheet.name} has no column {name}. Its columns are {self.sheet.listed()}. "
            f"Name the right one with --column {name}=NAME."
        )

    def hint_at_repeats(self) -> str | None:
        unused = (name for name in self.sheet.header if name not in self.used.values())
        return next((name for name in unused if _HINTS_AT_REPEATS.search(plain(name))), None)

    def _called(self, name: str) -> list[int]:
        header = self.sheet.header
        exact = [index for index, theirs in enumerate(header) if theirs == name.strip()]
        return exact or [i for i, theirs in enumerate(header) if plain(theirs) == plain(name)]

    def _candidates(self, name: str) -> list[int]:
        found = self._called(name)
        # Beside `eval_loss`, as a Trainer logs them, `loss` is the training loss.
        rivals = _HELD_OUT_LOSS if name == "loss" else ("d", "t") if name == TOKENS else ()
        aliases = rivals if found else _ALIASES.get(name, "").split()
        others = [i for i, theirs in enumerate(self.sheet.header) if plain(theirs) in aliases]
        free = [index for index in found + others if index not in self.given.values()]
        # `--column x=N` leaves N what it is, but `--column D_total=tokens` settles what tokens are.
        return free if name == TOKENS else list(dict.fromkeys(found + free))


def is_training_loss(name: str) -> bool:
    return "train" in plain(name) and "loss" in plain(name)
