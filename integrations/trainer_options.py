"""What a Trainer says about its run, and which trainers cannot be counted truly."""

import inspect
from collections.abc import Mapping
from typing import Any

from exposure.errors import ExposureError
from exposure.recording.model_facts import count_parameters, innermost
from exposure.recording.recorder import Recorder

from .trainer_batches import flattens

_FROM_THE_TRAINER = {"path", "model", "optimizer", "scaler"}
_READABLE_TRL = {"SFTTrainer", "_BaseTrainer", "BaseTrainer"}
_SETTINGS = (
    "seed",
    "data_seed",
    "learning_rate",
    "lr_scheduler_type",
    "warmup_steps",
    "weight_decay",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "max_length",
    "packing",
)
_BY_HAND = "Use exposure.Recorder, and give rec.observe the rows that reach the loss."


def require_trackable(trainer: Any, options: Mapping[str, Any]) -> None:
    allowed = set(inspect.signature(Recorder).parameters) - _FROM_THE_TRAINER
    if unknown := sorted(set(options) - allowed):
        raise ExposureError(
            f"track has no option {unknown[0]}. It finds the model, optimizer and scaler itself, "
            f"and takes {', '.join(sorted(allowed))}."
        )
    for kind in type(trainer).__mro__:
        if kind.__module__.startswith("trl.") and kind.__name__ not in _READABLE_TRL:
            raise ExposureError(
                f"{kind.__name__} pairs, generates or reweights its text after the loader, so its "
                f"batches do not show what is trained on. {_BY_HAND}"
            )
    if trainer.is_deepspeed_enabled:
        raise ExposureError(
            "DeepSpeed applies and skips updates inside its own optimizer, where track cannot see "
            "them. Use FSDP, or exposure.Recorder with rec.observe and rec.step(skipped=...)."
        )
    model = innermost(trainer.model)
    config = getattr(model, "config", None)
    if (getattr(getattr(config, "distributed_config", None), "pp_size", None) or 1) > 1:
        raise ExposureError(
            "The Trainer does not say which pipeline stages share a batch, so it would count once "
            "for each. Use exposure.Recorder with mesh=."
        )
    if options.get("read_batch") is not None:
        return
    if getattr(config, "is_encoder_decoder", False):
        raise ExposureError(
            f"{type(model).__name__} is an encoder-decoder, whose labels are a second text that "
            "would go uncounted. Pass read_batch= to join source and target into one row."
        )
    adapter = getattr(model, "active_peft_config", None)
    if adapter is not None and adapter.is_prompt_learning and adapter.peft_type != "PREFIX_TUNING":
        raise ExposureError(
            f"{type(adapter).__name__} puts virtual tokens before each row, so the loss has terms "
            "that the batch does not show. Pass read_batch= to give the rows as they should count."
        )


def found_options(trainer: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults, which the user's options override. Ids not found here come from the model."""
    args, model = trainer.args, innermost(trainer.model)
    config = {name: getattr(args, name) for name in _SETTINGS if hasattr(args, name)}
    found: dict[str, Any] = {"config": config | {"max_steps": trainer.state.max_steps}}
    sources = [
        getattr(trainer.processing_class, "tokenizer", trainer.processing_class),
        getattr(trainer.data_collator, "tokenizer", None),
        getattr(getattr(model, "config", None), "text_config", None),
    ]
    for name in ("eos", "bos", "pad"):
        ids = (getattr(source, f"{name}_token_id", None) for source in sources)
        found[f"{name}_id"] = next((i for i in ids if isinstance(i, int) and i >= 0), None)
    reads_tokens = getattr(model, "main_input_name", "input_ids") == "input_ids"
    if not reads_tokens and given.get("read_batch") is None:
        found["identity"] = "example"
    elif flattens(trainer) and not trainer.data_collator.return_position_ids:
        # With no boundaries, each new mix of the same examples would pass for a new example.
        found["identity"] = "passage" if given.get("corpus") is None else None
    return found


def parameter_count(model: Any) -> int | None:
    """None once the first FSDP has flattened the parameters, so count before training."""
    count = count_parameters(model)
    if count is not None and getattr(model, "is_loaded_in_4bit", False):
        return int(model.num_parameters())  # each stored value holds several weights
    return count
