"""Turn a recipe's settings into TRL's objects, checking all that can be checked before the model loads."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from trl import ModelConfig

from ...combinations import F, refuse_clashes
from ...credentials import remember_secrets
from ...data.arguments import as_mapping
from ...data.loading import DataArguments
from ...data.mixture import Mixture
from ...names import fresh_imports
from ...rewards.environment import has_own_reward
from ...runs.files import Json
from ...trainer.for_recipes import OBJECTIVES, PREFILL_KEY, MultiAdvConfig, base_of, check_setup, is_adapter, keep_apart
from ...validation import errors_about
from ..keys import RecipeArguments, build_section, check_settings
from ..warm_start.options import WarmStart
from .agent import build_agent
from .defaults import ENSURE, choose_defaults
from .files import beside, find_recipe, read_recipe
from .hardware import hardware_defaults
from .recipe import Recipe, Splits
from .rewards import as_settings, build_rewards

_REQUIRED = {
    "model_name_or_path": "a hub id or a model's folder",
    "dataset_name": "a hub id, a file, a folder, or a built-in task such as task:arithmetic",
    "rewards": "a list such as [{name: correct, use: math_accuracy}]",
}
_PARTS = {"model_name_or_path": "model_revision", "dataset_name": "dataset_config"}
_SIZED = ("validation_size", "gradient_accumulation_steps")  # The defaults that depend on the data.


def read_settings(config: str | Path, overrides: Mapping[str, Any] | None = None) -> tuple[dict[str, Any], Path]:
    """A recipe's checked settings with `overrides` laid over them, and the recipe's folder."""
    path = find_recipe(config)
    values, lines = read_recipe(path)
    settings = check_settings(values, {key: f"{path}, line {line}" for key, line in lines.items()})
    return overlay({"output_dir": f"runs/{path.stem}", **settings}, overrides or {}), path.parent.resolve()


def overlay(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with checked `overrides`. Another model or dataset does not inherit the revision or config."""
    given = check_settings(overrides)
    stale = [part for whole, part in _PARTS.items() if whole in given and given[whole] != settings.get(whole)]
    return {key: value for key, value in settings.items() if key not in stale} | given


@contextmanager
def variables_of(settings: Mapping[str, Any]) -> Iterator[None]:
    """Set the recipe's `env` for the block, so that no later run in this process has it."""
    wanted = {str(name): str(value) for name, value in (settings.get("env") or {}).items()}
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        with fresh_imports() if wanted else nullcontext():  # A reward's file may read them as it loads.
            yield
    finally:
        for name in wanted:
            os.environ.pop(name, None)
        os.environ.update(before)


def fitted(recipe: Recipe, splits: Splits) -> Recipe:
    """`recipe`, or one like it with the defaults that its data and its number of processes call for."""
    train: Any = splits[0]
    if recipe.args.recorded_rollouts:  # A dump fills its last batch, and has no validation prompts.
        if recipe.args.load_best_model_at_end:
            raise ValueError(
                "With recorded_rollouts, load_best_model_at_end could only select on the held-out prompts, whose "
                "scores would then flatter the model. Remove it."
            )
        return recipe
    options, args, whole_rows = recipe.setup.options, recipe.args, recipe.agent.reads_rows
    # Without validation prompts, load_best_model_at_end would select on the prompts that the run reports.
    batch = args.per_device_train_batch_size * args.world_size // args.num_generations
    validates = (
        args.load_best_model_at_end or keep_apart(train, None, options, whole_rows, batch).validation is not None
    )
    chosen = choose_defaults(recipe.settings, recipe.earlier, args.world_size, len(train), validates)
    options = options.model_copy(update={"validation_size": chosen.get("validation_size", options.validation_size)})
    train = keep_apart(train, None, options, whole_rows, batch).train
    passes = choose_defaults(recipe.settings, recipe.earlier, recipe.args.world_size, len(train))
    sized = {key: each[key] for key, each in zip(_SIZED, (chosen, passes), strict=True) if key in each}
    if sized.items() <= recipe.defaults.items():
        return recipe
    return build_recipe(recipe.settings, recipe.base, {"defaults": recipe.defaults | sized})


def build_recipe(settings: Mapping[str, Any], base: Path, earlier: Json | None = None) -> Recipe:
    """`earlier` is the run file of a run whose defaults apply in place of new ones."""
    remember_secrets(settings)
    written, settings = dict(settings), _with_prefill(settings)
    mixture = Mixture.parse(settings) if settings.get("mixture") else None
    of_mixture = mixture.config(settings.get("task_shares")) if mixture else {}
    agent = build_agent({**settings, **of_mixture}, base)
    replaced = {"rewards": has_own_reward(agent.kind), "dataset_name": mixture or settings.get("recorded_rollouts")}
    for key, example in _REQUIRED.items():
        if not settings.get(key) and not replaced.get(key):
            raise ValueError(f"The recipe needs {key!r}: {example}.")

    rewards = build_rewards(settings.get("rewards"), base, agent.kind, mixture, settings)
    name = beside(base, settings["model_name_or_path"])
    adapter = Path(name) if is_adapter(name) else None
    values = {"disable_tqdm": not sys.stderr.isatty(), "use_peft": adapter is not None, **settings}
    values |= hardware_defaults(values)
    defaults = choose_defaults(values, earlier, int(os.environ.get("WORLD_SIZE", 1)), rows=None)
    if adapter:  # It has its own layers.
        defaults = {key: value for key, value in defaults.items() if not key.startswith("lora_")}
    values = {ENSURE: False, **values, **defaults}  # A run that stored no choice did not ensure its targets.
    values["model_name_or_path"] = beside(base, base_of(adapter) or name) if adapter else name
    source, _, function = (values.get("estimator") or "").rpartition(":")
    if source.endswith(".py"):
        values["estimator"] = f"{beside(base, source)}:{function}"
    values |= as_settings(rewards, values.get("estimator_kwargs")) | of_mixture

    model = build_section(ModelConfig, values)
    quantized = model.load_in_4bit or model.load_in_8bit
    refuse_clashes({F.FULL_TRAINING: not model.use_peft, F.QUANTIZED: quantized, F.SAVED_ADAPTER: bool(adapter)})
    args = build_section(MultiAdvConfig, values)
    if args.use_cpu and not (args.bf16 or args.fp16):
        args.mixed_precision = "no"  # Otherwise a launcher config written for GPUs turns on slow emulated bfloat16.
    args.model_init_kwargs = {
        "revision": model.model_revision,
        "trust_remote_code": args.trust_remote_code,
        "attn_implementation": model.attn_implementation,
        "dtype": model.dtype,
        "device_map": None,  # TRL's "auto" would spread the layers over all GPUs, which then take turns.
        **(args.model_init_kwargs or {}),
    }
    setup = check_setup(args, rewards, agent.trainer_arguments())
    if values.get("estimator_kwargs") is not settings.get("estimator_kwargs"):
        # Checkpoints and trackers record the scales that apply, where the entries left some open.
        scales = values["estimator_kwargs"]["scale"]
        scales[:] = [scale or "group" for scale in setup.estimator.keywords.get("scale", scales)]
    method = args.loss_type if args.loss_type in OBJECTIVES else setup.estimator.name
    options, data = build_section(RecipeArguments, values), build_section(DataArguments, values)
    parts = options, data, model, args, rewards, agent, method, setup
    with errors_about("warm_start"):
        warm_start = None if options.warm_start is None else WarmStart.parse(options.warm_start)
    uses = {
        F.WARM_START: bool(warm_start),
        F.DEEPSPEED: bool(args.deepspeed_plugin),
        F.ENVIRONMENT: bool(agent.factory),
    }
    refuse_clashes(uses | {F.RECORDED: bool(args.recorded_rollouts)})
    return Recipe(written, base, defaults, earlier, *parts, adapter, mixture, warm_start)


def _with_prefill(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The data and the chat template must agree on `continue_final_message`, so it may be set for either."""
    template = as_mapping("chat_template_kwargs", settings.get("chat_template_kwargs"))
    shared = {PREFILL_KEY: True, **settings} if template.get(PREFILL_KEY) else settings
    parts = [shared, *(settings.get("mixture") or {}).values()]
    if any(isinstance(part, Mapping) and part.get(PREFILL_KEY) for part in parts):
        return {**shared, "chat_template_kwargs": template | {PREFILL_KEY: True}}
    return shared
