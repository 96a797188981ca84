"""What a run's `config` says, under the names that people give things."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .names import plain

_SEEDS = ("seed", "randomseed", "rngseed", "manualseed")
_VOCABULARIES = ("vocabsize", "nvocab", "vocabularysize")
_LENGTHS = (
    *("maxsteps", "totalsteps", "numtrainingsteps", "numtrainsteps", "trainingsteps", "trainsteps"),
    *("maxiters", "trainiters", "schedulelength", "schedulesteps", "numsteps"),
)
# Words of keys that tell one launch from another, and do not change what is trained.
_PER_RUN = re.compile(
    r"\b(seeds?|replicate?|trial|run|job|outdir|save|logs?|logging|logdir|ckpt|checkpoints?|resume|"
    r"wandb|mlflow|tensorboard|slurm|host|hostname|port|workers|timestamp|date|notes?|tags?|comment|"
    r"description|uuid)\b|^(out|output|device|gpu|((local|global|node) )?rank)$"
)
_PLACE = re.compile(r"\b(dir|directory|folder|path|file)\b")
_INPUT = re.compile(r"data|corpus|train|model|tokenizer|init|pretrained")
_LABELS = ("name", "id", "exp", "expname", "experiment", "experimentname", "experimentid")


def seed(config: Mapping[str, Any]) -> int | None:
    return _whole(config, _SEEDS, least=0)


def vocab_size(config: Mapping[str, Any]) -> int | None:
    return _whole(config, _VOCABULARIES, least=2)


def planned_steps(config: Mapping[str, Any]) -> int | None:
    return _whole(config, _LENGTHS, least=1)


def recipe(config: Mapping[str, Any]) -> list[tuple[tuple[str, ...], Any]]:
    """The settings that two seeds of one experiment share."""
    shared = [(keys, value) for keys, value in _leaves(config) if not _is_per_run(keys)]
    return sorted(shared, key=lambda setting: setting[0])


def _is_per_run(keys: tuple[str, ...]) -> bool:
    phrases = [re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", key).lower() for key in keys]
    is_output = _PLACE.search(phrases[-1]) and (
        phrases[-1].startswith("out") or not _INPUT.search(" ".join(phrases))
    )
    # `run` may be a section that holds every setting, so a section is not judged by that word.
    words = [*(phrase for phrase in phrases[:-1] if phrase != "run"), phrases[-1]]
    is_label = plain(keys[-1]) in _LABELS and keys[:-1] in ((), ("run",), ("experiment",))
    return bool(is_output or is_label or any(map(_PER_RUN.search, words)))


def _leaves(config: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from (((key, *keys), leaf) for keys, leaf in _leaves(value))
        else:
            yield (key,), value


def _whole(config: Mapping[str, Any], names: tuple[str, ...], least: int) -> int | None:
    """The outermost setting of such a name. None where those disagree."""
    found = [
        (len(keys), int(value))
        for keys, value in _leaves(config)
        if plain(keys[-1]) in names and type(value) in (int, float)
        if least <= value < 1 << 63 and value % 1 == 0
    ]
    outermost = {value for depth, value in found if depth == min(found)[0]}
    return outermost.pop() if len(outermost) == 1 else None
