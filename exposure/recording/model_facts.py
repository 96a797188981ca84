"""What a model says about itself."""

from typing import Any

import torch

from ..errors import ExposureError


def innermost(model: torch.nn.Module) -> torch.nn.Module:
    """The user's module, inside torch.compile, DDP and DataParallel."""
    parallel = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
    while True:
        inner = model.module if isinstance(model, parallel) else model._modules.get("_orig_mod")
        if inner is None:
            return model
        model = inner


def model_facts(model: Any) -> dict[str, Any]:
    """Manifest columns."""
    if model is None:
        return {}
    if not isinstance(model, torch.nn.Module):
        raise ExposureError(
            f"model is a {type(model).__name__}, not a torch.nn.Module. Pass the module that the "
            "loop calls, or leave model out and call rec.observe(batch)."
        )
    model = innermost(model)
    facts = {"model": type(model).__name__, "n_params": count_parameters(model)}
    size = getattr(getattr(model, "config", None), "vocab_size", None)
    facts["vocab_size"] = size if isinstance(size, int) and size > 0 else None
    for name in ("eos", "bos", "pad"):
        value = getattr(getattr(model, "config", None), f"{name}_token_id", None)
        value = value[0] if isinstance(value, list | tuple) and value else value
        facts[f"{name}_id"] = value if isinstance(value, int) and value >= 0 else None
    return facts


def count_parameters(model: torch.nn.Module) -> int | None:
    """Tied parameters count once. None while lazy modules have yet to take shape."""
    parameters = list(model.parameters())
    if any(map(torch.nn.parameter.is_lazy, parameters)):
        return None
    if any(
        hasattr(parameter, "_fsdp_flattened") or hasattr(parameter, "_is_flat_param")
        for parameter in parameters
    ):
        return None  # the first FSDP shows only this rank's shard
    return sum(parameter.numel() for parameter in parameters)


def shifts_its_labels(model: torch.nn.Module) -> bool:
    """Hugging Face causal models do, whatever the labels they are given."""
    model = innermost(model)
    model = model.get_base_model() if hasattr(type(model), "get_base_model") else model  # type: ignore[operator]
    return any(
        kind.__module__.startswith("transformers.")
        and kind.__name__.endswith(("ForCausalLM", "LMHeadModel"))
        for kind in type(model).__mro__
    )
