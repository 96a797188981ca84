"""Records a training loop written with Hugging Face Accelerate. See docs/accelerate.md."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderDispatcher

from exposure.errors import ExposureError, warn
from exposure.recording.model_facts import innermost
from exposure.recording.recorder import Recorder
from exposure.recording.taps import MethodTap

from . import common

# A file of its own: registered objects are pickled, and must be the same on saving and loading.
CURSOR_FILE = "exposure_cursor.json"
_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|eval|dev|test)(?![a-z])", re.IGNORECASE)


def track(accelerator: Accelerator, path: str | os.PathLike[str], **options: Any) -> "Tracking":
    """Record what `accelerator` trains on. Call it on every process; options are a Recorder's."""
    return Tracking(accelerator, path, options)


class Tracking:
    """Recording begins once a model and its optimizer are prepared, and ends with training."""

    def __init__(
        self, accelerator: Accelerator, path: str | os.PathLike[str], options: Mapping[str, Any]
    ) -> None:
        _check(accelerator)
        common.check_options(options, found=["optimizer", "scaler"])
        self._accelerator, self._path = accelerator, path
        self._options = common.with_coordinates(
            options, common.accelerator_coordinates(accelerator)
        )
        self._rec: Recorder | None = None
        self._recorded: list[Any] = []  # the model, then the optimizers
        self._wrappers: list[torch.nn.Module] = []  # Accelerate keeps only what is inside them
        self._cursor: Mapping[str, Any] | None = None
        self._loading = ""
        self._loader_taps: dict[Any, MethodTap] = {}
        self._feeds: dict[Any, common.Feed] = {}  # of the dispatched loaders that are in a pass
        self._follow()
        self._handles: list[Any] = [
            *(
                MethodTap(accelerator, name, self._prepare)
                for name in ("prepare", "prepare_model", "prepare_optimizer")
            ),
            MethodTap(accelerator, "backward", self._backward),
            MethodTap(accelerator, "log", self._log),
            MethodTap(accelerator, "save_state", self._save_state),
            MethodTap(accelerator, "load_state", self._load_state),
            MethodTap(accelerator, "end_training", self._end_training),
            # Every loader announces a pass here, even one that skip_first_batches has just made.
            MethodTap(accelerator.gradient_state, "_add_dataloader", self._begin_pass),
            MethodTap(accelerator.gradient_state, "_remove_dataloader", self._end_pass),
            accelerator.register_load_state_pre_hook(self._note_folder),
        ]
        self._preparing = False

    @property
    def recorder(self) -> Recorder:
        if self._rec is None:
            raise ExposureError(
                "No model has been prepared with an optimizer of its parameters, so updates cannot "
                "be seen. Pass both to accelerator.prepare, or use exposure.Recorder directly."
            )
        return self._rec

    def close(self) -> None:
        """Seal the ledger and let go of the accelerator. `end_training` does this."""
        for handle in [*self._handles, *self._loader_taps.values()]:
            handle.remove()
        self._loader_taps.clear()
        if self._rec is not None:
            self._rec.close()

    def __enter__(self) -> "Tracking":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self, prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._preparing:  # `prepare` calls the other two
            return prepare(*args, **kwargs)
        self._preparing = True
        try:
            result = prepare(*args, **kwargs)
        finally:
            self._preparing = False
        prepared = result if isinstance(result, tuple) else [result]
        self._wrappers += [item for item in prepared if isinstance(item, torch.nn.Module)]
        self._follow()
        return result

    def _follow(self) -> None:
        """Record what is prepared now. Another optimizer or model is another attempt."""
        optimizers = list(self._accelerator._optimizers)
        model = self._trained_model(optimizers)
        if model is None or [model, *optimizers] == self._recorded:
            return
        if self._rec is not None:
            self._rec.close()
            same_weights = innermost(model) is innermost(self._recorded[0])
            self._cursor = self._rec.state_dict() if same_weights else None
        self._recorded = [model, *optimizers]
        self._open()

    def _open(self) -> None:
        model, *optimizers = self._recorded
        found = {"model": model, "optimizer": optimizers, "scaler": self._accelerator.scaler}
        # Weights loaded by hand look like fresh ones, so without a cursor the start is unknown.
        self._rec = common.open_recorder(self._path, self._options | found, self._cursor, None)

    def _trained_model(self, optimizers: list[Any]) -> torch.nn.Module | None:
        outermost = {innermost(m): m for m in [*self._accelerator._models, *self._wrappers]}
        given = self._options.get("model")
        if given is not None and optimizers:
            return outermost.get(given, given)  # type: ignore[no-any-return]
        optimized = common.optimized_parameters(optimizers)
        trained = [m for m in outermost.values() if not optimized.isdisjoint(m.parameters())]
        if len(trained) > 1:
            names = ", ".join(type(innermost(model)).__name__ for model in trained)
            raise ExposureError(
                f"Several prepared models are trained ({names}). Pass model=, the one that is "
                "given the loader's batches, and n_params= if it is not the whole."
            )
        return trained[0] if trained else None

    def _backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _ = self.recorder  # raises where training has begun unrecorded
        return backward(*args, **kwargs)

    def _begin_pass(self, begin: Callable[[Any], None], loader: Any) -> None:
        begin(loader)
        if earlier := self._loader_taps.pop(loader, None):
            earlier.remove()
        if self._rec is None:
            return
        if isinstance(loader, DataLoaderDispatcher):
            # The first process reads for all. Each one's own part exists only after the slicing.
            if isinstance(loader.slice_fn, MethodTap):  # copied by skip_first_batches
                loader.slice_fn.remove()
            # Unless it drops the last batch, its first slice is only a spare to pad that with.
            wanted = chain([loader._drop_last], repeat(True))
            feed = self._feeds[loader] = common.Feed(self._accelerator.num_processes, loader)
            around = partial(self._slice, feed, wanted)
            self._loader_taps[loader] = MethodTap(loader, "slice_fn", around)
        else:
            base = loader.base_dataloader
            self._loader_taps[loader] = MethodTap(base, "__iter__", partial(self._iterate, base))

    def _end_pass(self, end: Callable[[Any], None], loader: Any) -> None:
        end(loader)
        if feed := self._feeds.pop(loader, None):
            feed.exhaust(self.recorder)

    def _iterate(self, loader: Iterable[Any], _: Any) -> Iterator[Any]:
        return iter(self.recorder.wrap(loader))

    def _slice(
        self, feed: common.Feed, wanted: Iterator[bool], cut: Any, *args: Any, **kwargs: Any
    ) -> Any:
        batch = cut(*args, **kwargs)
        if next(wanted):
            feed.offer(self.recorder, batch)
        return batch

    def _log(self, log: Callable[..., Any], values: Any, *args: Any, **kwargs: Any) -> Any:
        if self._rec is None or not isinstance(values, Mapping):
            return log(values, *args, **kwargs)
        if self._accelerator.is_main_process:
            for metric, value in values.items():
                name = common.loss_name(str(metric), value)
                if name is not None and _HELD_OUT.search(str(metric)):
                    self._rec.log_eval(value, name)
        return log({**values, **common.live_metrics(self._rec)}, *args, **kwargs)

    def _save_state(self, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        cursor = self._cursor if self._rec is None else self._rec.state_dict()
        folder = save(*args, **kwargs)
        accelerator = self._accelerator
        each_node = accelerator.project_configuration.save_on_each_node
        writes = accelerator.is_local_main_process if each_node else accelerator.is_main_process
        if writes and cursor is not None:
            _write_cursor(Path(folder), cursor)
        return folder

    def _note_folder(self, _: Any, folder: str) -> None:
        self._loading = folder

    def _load_state(self, load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = load(*args, **kwargs)
        self._cursor = _read_cursor(Path(self._loading))
        if self._cursor is None and self._options.get("resume_step") is None:
            warn(
                f"{self._loading} has no ledger cursor for its weights, so what they were trained "
                "on is unknown. Pass resume_step=, the number of updates that they hold."
            )
        if self._rec is not None and self._cursor is not None:
            self._rec.load_state_dict(self._cursor)
        elif self._rec is not None:
            self._rec.close()
            self._open()
        return result

    def _end_training(self, end: Callable[[], None]) -> None:
        try:
            self.close()
        finally:
            end()


def _check(accelerator: Any) -> None:
    if not isinstance(accelerator, Accelerator):
        raise ExposureError(
            f"accelerator is a {type(accelerator).__name__}. Call track(accelerator, path)."
        )
    if isinstance(vars(accelerator).get("load_state"), MethodTap):
        raise ExposureError("This accelerator is tracked already. Call track once, or close it.")
    if accelerator.distributed_type.value == "DEEPSPEED":
        raise ExposureError(
            "DeepSpeed updates and skips inside its engine, out of the adapter's sight. Use "
            "exposure.Recorder with rec.observe(batch) and rec.step(skipped=...)."
        )


def _write_cursor(folder: Path, cursor: Mapping[str, Any]) -> None:
    saved = {"cursor": cursor, "weights": _weights_stamp(folder)}
    (folder / CURSOR_FILE).write_text(json.dumps(saved), encoding="utf-8")


def _read_cursor(folder: Path) -> Mapping[str, Any] | None:
    file = folder / CURSOR_FILE
    if not file.exists():
        return None
    try:
        saved = json.loads(file.read_text(encoding="utf-8"))
        cursor, stamp = dict(saved["cursor"]), saved["weights"]
    except (ValueError, KeyError, TypeError):
        raise ExposureError(
            f"{file} is damaged. Delete it, and pass resume_step=, the updates in the checkpoint."
        ) from None
    return cursor if stamp == _weights_stamp(folder) else None


def _weights_stamp(folder: Path) -> str:
    """A hash of samples of the weights. A script without the adapter may save over them."""
    stamp = hashlib.sha256()
    for file in sorted([*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        if "_rank" in file.name:  # another process may still be writing it
            continue
        size = file.stat().st_size
        with file.open("rb") as weights:
            for offset in range(0, size, max(size // 256, 4096)):
                weights.seek(offset)
                stamp.update(weights.read(4096))
    return stamp.hexdigest()
