"""Choose what a recipe leaves open, where TRL's own default would learn little or lose work."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from trl import GRPOConfig

from ...runs.files import Json
from ...trainer.for_recipes import default_size

LORA_RATE = 1e-5  # Ten times TRL's rate for all weights, as in its guide "LoRA Without Regret".
FEWEST_PROMPTS = 8
HOLD_OUT = "hold_out"  # It is no key: each source of data finds its own eval_size.
ENSURE = "ensure_targets"
_SAVING = ("save_strategy", "save_steps", "save_total_limit")


def choose_defaults(
    settings: Mapping[str, Any], earlier: Json | None, processes: int, rows: int | None, validates: bool = False
) -> Json:
    """`earlier` is the run file of a run that this one continues or scores, and which keeps the values that it had.

    `rows` is the number of training rows, once that is known.
    """
    chosen: Json = {
        HOLD_OUT: True,
        ENSURE: True,
        "gradient_accumulation_steps": _accumulation(settings, processes, rows),
    }
    if settings.get("use_peft"):
        chosen |= {"learning_rate": LORA_RATE, "lora_target_modules": ["all-linear"], "lora_dropout": 0.0}
    if not any(key in settings for key in _SAVING):
        chosen["save_total_limit"] = 2
    if validates and rows is not None:
        chosen["validation_size"] = default_size(rows)
    if earlier is not None:
        was_set = {key: value for key, value in chosen.items() if key in earlier.get("settings", {})}
        # A run that stored no size had at most 256 validation prompts, if it had any.
        size = {key: min(value, 256) for key, value in chosen.items() if key == "validation_size" and value > 256}
        chosen = size | was_set | earlier.get("defaults", {})
    return {key: value for key, value in chosen.items() if key not in settings}


def describe_defaults(defaults: Mapping[str, Any]) -> str:
    shown = {key: " ".join(value) if isinstance(value, list) else value for key, value in defaults.items()}
    return ", ".join(f"{key} {value}" for key, value in shown.items() if key not in (HOLD_OUT, ENSURE))


def _accumulation(settings: Mapping[str, Any], processes: int, rows: int | None) -> int:
    """The fewest passes that hold enough whole groups, but no more prompts than there are: TRL drops a short batch."""
    group = settings.get("num_generations") or GRPOConfig.num_generations or 1
    width = settings.get("per_device_train_batch_size", GRPOConfig.per_device_train_batch_size) * processes
    # A batch whose size is given is shared out among whole steps, or several of them make one.
    given = settings.get("steps_per_generation") or (settings.get("generation_batch_size") or 0) // width
    fitting = 0
    for passes in count(1):
        if (given % passes and passes % given) if given else passes * width % group:
            continue
        if fitting and rows is not None and passes * width > rows * group:
            break
        fitting = passes
        if passes * width >= FEWEST_PROMPTS * group:
            break
    return fitting
