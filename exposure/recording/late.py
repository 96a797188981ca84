"""Takes a tensor's value now and reads it later, so that training never waits for a device."""

from typing import Any

import torch

from ..kernels import Array


class Late:
    def __init__(self, tensor: torch.Tensor) -> None:
        tensor = tensor.detach()
        self._copied = None
        if tensor.is_cuda:
            self._value = tensor.to("cpu", non_blocking=True)
            self._copied = torch.cuda.Event(blocking=True)
            self._copied.record(torch.cuda.current_stream(tensor.device))
        else:
            self._value = tensor.clone()

    def read(self) -> Array:
        if self._copied is not None:
            self._copied.synchronize()
        value = self._value.cpu()
        return (value.double() if value.is_floating_point() else value).numpy()

    def __float__(self) -> float:
        return float(self.read().mean())


Number = float | Late


def late_number(value: Any) -> Number:
    if not isinstance(value, torch.Tensor):
        return float(value)
    if type(value) not in (torch.Tensor, torch.nn.Parameter) and hasattr(value, "to_local"):
        value = value.to_local()  # a DTensor: gathering it would be a collective
    return float(value.item()) if value.is_cpu and value.numel() == 1 else Late(value)
