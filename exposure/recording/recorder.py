"""The front door for training code."""

import atexit
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

import torch

from ..alignment.aligner import Aligner
from ..checks import whole_number
from ..errors import ExposureError
from ..heldout.watch import HeldOutWatch
from ..ledger.fork import inherit
from ..ledger.intent import read_intent
from ..ledger.store import open_store
from ..ledger.writer import LedgerWriter
from ..lineage.digest import Conventions, Digester, load_kernels
from ..sketch.sketch import Sketch
from . import options
from .corpus_option import corpus_facts, open_corpus
from .cursor import cursor_columns, make_cursor, recall
from .intake import Intake
from .late import late_number
from .launch import SilentWriter, find_launch
from .loader import wrap_loader
from .model_facts import count_parameters, model_facts, shifts_its_labels
from .model_hooks import ModelHooks
from .offers import Offers
from .optimizer_hooks import OptimizerHooks, plain_optimizers
from .step_log import StepLog, Writer
from .tally import Tally

Loader = TypeVar("Loader", bound=Iterable[Any])


class Recorder:
    """Writes a ledger of what a model trains on. docs/recording.md describes every option.

    >>> with Recorder("runs/a", model=model, optimizer=optimizer) as rec:
    ...     for batch in rec.wrap(loader):
    ...         model(**batch).loss.backward()
    ...         optimizer.step()
    ...         optimizer.zero_grad()
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        model: torch.nn.Module | None = None,
        optimizer: Any = None,
        scaler: Any = None,
        corpus: Any = None,
        heldout: Any = None,
        read_batch: Callable[[Any], Any] | None = None,
        eos_id: int | None = None,
        bos_id: int | None = None,
        pad_id: int | None = None,
        ignore_index: int = -100,
        label_layout: str | None = None,
        identity: str | None = None,
        passage_window: int | None = None,
        n_params: int | None = None,
        active_params: int | None = None,
        flops_per_token: float | None = None,
        mesh: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        attempt: str | int | None = None,
        resume_step: int | None = None,
        parent: tuple[str | os.PathLike[str], int] | None = None,
        staging: str | os.PathLike[str] | None = None,
        config: Any = None,
        expect: Any = None,
    ) -> None:
        self._store = open_store(path, staging)
        self.path = self._store.local
        optimizers = plain_optimizers(optimizer)
        if scaler is not None and not optimizers:
            raise ExposureError("scaler is given without optimizer. Pass both.")
        if read_batch is not None and not callable(read_batch):
            raise ExposureError(f"read_batch is {read_batch!r}. Pass a function of one batch.")
        if corpus is not None and identity is not None:
            raise ExposureError("Both corpus and identity are given. A corpus is the identity.")
        window, intent = options.passage_window(passage_window), read_intent(expect)
        start = None if resume_step is None else whole_number("resume_step", resume_step)

        facts = model_facts(model)
        self._launch = launch = find_launch(self.path, rank, world_size, attempt, mesh, model)
        self._model = model
        if "pipeline" in launch.shared:  # a stage has only some of the parameters
            self._model = facts["n_params"] = None
        self.corpus = open_corpus(corpus, self.path, eos_id)
        known = {name: fact for name, fact in facts.items() if fact is not None}
        facts |= corpus_facts(self.corpus, self.path) | known
        counts = {"eos_id": eos_id, "bos_id": bos_id, "pad_id": pad_id}
        counts |= {"n_params": n_params, "active_params": active_params}
        self._manifest = options.manifest_columns(facts, counts, flops_per_token, config)
        self._manifest |= launch.columns() | {"identity": identity, "intent": intent.to_json()}
        conventions = options.conventions(self._manifest, ignore_index, label_layout, identity)
        self._digester, watch = self._make_digester(conventions, window, heldout)

        self._restarts = 0
        writer = self._writer(self._beginning(start, parent))
        self._log = StepLog(writer, self._sketch, self.corpus, watch)
        offers = Offers(model is not None and shifts_its_labels(model), launch.shared)
        self._tally = Tally(self._digester, self._log, offers, len(optimizers))
        self._intake = intake = Intake(
            self._tally,
            has_model=model is not None,
            optimizers=len(optimizers),
            has_corpus=self.corpus is not None,
            world_size=launch.world_size,
            read_batch=read_batch,
            as_examples=identity == "example",
        )
        self._updates = intake.updates
        self._updates.restart(self._log.step)
        self._hooks: list[ModelHooks | OptimizerHooks] = [
            OptimizerHooks(optimizers, scaler, model, self._updates, intake.gradients_cleared)
        ]
        if model is not None and launch.writes:
            self._hooks.append(ModelHooks(model, intake))
        self._process = os.getpid()
        atexit.register(self._finish)

    @property
    def listener(self) -> Intake:
        """For adapters, whose framework iterates the loader and only shows them its batches."""
        return self._intake

    @property
    def is_relaunch(self) -> bool:
        """Whether the ledger already held an attempt."""
        return self._log.writer.id.ordinal > 1

    def observe(self, batch: Any, *, spans: Any = None, ids: Any = None) -> None:
        """This micro-batch is being trained on. Calling this turns automatic observation off.

        `spans` has one list of (unit, start, stop) for each row. `ids` has one int or string for
        each example, where examples are not tokens.
        """
        if self._intake.closed:  # tested here, to save a call on every batch
            self._require_open()
        if self._launch.writes:
            self._intake.observed(batch, spans, ids)
        else:
            self._updates.batch_seen = True

    def step(self, *, loss: Any = None, lr: Any = None, skipped: bool = False) -> None:
        """One update closes the micro-batches observed since the last.

        Beside `optimizer=`, this adds the loss to the optimizer's step and is no second one.
        """
        self._require_open()
        self._updates.by_user(
            None if loss is None else late_number(loss),
            None if lr is None else late_number(lr),
            bool(skipped),
        )

    def wrap(self, loader: Loader, *, name: str | None = None) -> Loader:
        """The same batches, order, length and attributes.

        `name` says which dataset this is, where examples are identified by their index in it.
        """
        self._require_open()
        return (
            cast(Loader, wrap_loader(loader, self._intake, name)) if self._launch.writes else loader
        )

    def log_eval(self, loss: Any, name: str = "val") -> None:
        """A held-out loss at the current step."""
        self._require_open()
        row = self._updates.step, str(name), late_number(loss), time.time()
        self._intake.channel.send(self._log.add_eval, *row)

    def live(self) -> dict[str, float]:
        """This rank's `tokens`, `loss_tokens` and `repetition` in this attempt, for a logger."""
        channel = self._intake.channel
        if channel.saw_device and not self._intake.closed:
            channel.send(self._tally.show_live)  # for next time: waiting would be for the device
        elif not self._intake.closed:
            channel.call(self._tally.show_live)
        return dict(self._log.live.shown)

    def state_dict(self) -> dict[str, Any]:
        """A cursor for the checkpoint. Everything up to it is on this rank's disk on return."""
        return (
            self._cursor() if self._intake.closed else self._intake.channel.call(self._checkpoint)
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a cursor. Steps recorded after it are rolled back."""
        self._require_open()
        cursor = cursor_columns(state)
        self._intake.channel.call(lambda: self._resume(cursor, state))
        self._updates.restart(self._log.step)

    def close(self) -> None:
        """Seal the ledger and remove every hook. Leaving a `with` block, or Python, does this."""
        try:
            if not self._intake.closed:
                self._intake.check_set_up()
        finally:
            self._finish()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._finish()

    def __reduce__(self) -> tuple[Any, ...]:
        raise ExposureError(
            "A Recorder cannot be copied or pickled. Save rec.state_dict() instead."
        )

    def _make_digester(
        self, conventions: Conventions, window: int | None, heldout: Any
    ) -> tuple[Digester, HeldOutWatch | None]:
        ids, corpus = conventions.special_ids, self.corpus
        load_kernels(None if corpus is None else Aligner(corpus, ids).spans)
        self._aligner = aligner = None if corpus is None else Aligner(corpus, ids)
        self._sketch = Sketch(*ids[:2], conventions.identity, window, self._launch.world_size)
        watch = None if heldout is None else HeldOutWatch(heldout, corpus, ids)
        if watch is not None:
            self._manifest["heldout_hash"] = watch.hash
        align, scan = aligner.spans if aligner else None, watch.scan if watch else None
        return Digester(conventions, self._sketch, align, scan), watch

    def _beginning(self, start: int | None, parent: Any) -> dict[str, Any]:
        if parent is None:
            return {"start_step": start}
        inherited = inherit(self._store, parent, self._manifest, writes=self._launch.writes)
        self._manifest["forked_from"] = inherited["forked_from"]
        return inherited if start is None else {"start_step": start}

    def _writer(self, columns: Mapping[str, Any]) -> Writer:
        manifest = {**self._manifest, **columns}
        return (
            LedgerWriter(self._store, manifest) if self._launch.writes else SilentWriter(manifest)
        )

    def _checkpoint(self) -> dict[str, Any]:
        self._tally.flush(durable=True)
        self._tally.show_live()
        return self._cursor()

    def _cursor(self) -> dict[str, Any]:
        manifest = self._log.writer.manifest
        return make_cursor(manifest, self._updates.step, self._digester, self._aligner)

    def _resume(self, cursor: dict[str, Any], state: Mapping[str, Any]) -> None:
        self._tally.flush()
        writer = self._log.writer
        is_own = cursor["parent_attempt"] == writer.id.attempt
        if is_own or self._log.step != writer.manifest["start_step"]:
            # A rollback inside one process is an attempt too. Every rank derives the same id.
            self._tally.end_attempt()
            self._restarts += 1
            attempt = f"{self._manifest['attempt'][:90]}.{self._restarts}"
            writer = self._writer(cursor | {"attempt": attempt})
        else:
            writer.amend_manifest(**cursor)
        self._log.begin(writer)
        recall(state, self._manifest, self._digester, self._aligner)

    def _finish(self) -> None:
        if self._intake.closed or os.getpid() != self._process:  # a fork has no worker
            return
        self._intake.closed = True
        atexit.unregister(self._finish)
        for hooks in self._hooks:
            hooks.remove()
        if self._model is not None and self._manifest.get("n_params") is None:
            self._log.writer.manifest["n_params"] = count_parameters(self._model)
        try:
            self._intake.channel.call(self._tally.end_attempt)
        finally:
            self._intake.channel.close()

    def _require_open(self) -> None:
        if self._intake.closed:
            raise ExposureError(
                f"The recorder for {self.path} is closed. Keep this call inside its `with` block."
            )
