"""Tells a Recorder where each of a Trainer's passes over its loader begins and ends."""

from typing import Any

from exposure.recording.loader import Pass
from exposure.recording.recorder import Recorder
from exposure.recording.sampling import sampling


class PassReader:
    """The Trainer counts batches, and so seldom asks a loader for one more than it has."""

    def __init__(self, trainer: Any, rec: Recorder) -> None:
        self._loader = trainer.callback_handler.train_dataloader
        self._gradient_state, self._listener = trainer.accelerator.gradient_state, rec.listener
        self._sampling = sampling(self._loader)
        self.begin()

    def begin(self) -> None:
        self._pass, self._fetched, self._is_last = Pass(self._sampling), 0, False
        self._listener.begin_pass(self._pass)

    def fetched(self, count: int, wanted: int) -> None:
        """The batches of one update."""
        self._fetched += count
        if count < wanted:
            self._is_last = True
        elif hasattr(self._loader, "gradient_state"):  # Accelerate's look one batch ahead
            self._is_last = self._gradient_state.end_of_dataloader
        else:
            is_sized = self._sampling.dataset_size is not None
            self._is_last = is_sized and self._fetched == len(self._loader)
        if not count:
            self.stepped()

    def stepped(self) -> None:
        if self._is_last:
            self._listener.exhausted(self._pass)
