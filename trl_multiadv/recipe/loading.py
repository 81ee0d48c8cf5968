"""Turn a recipe's settings into TRL's objects, checking all that can be checked before the model loads."""

import os
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import set_seed
from transformers.models.auto import AutoConfig, AutoTokenizer
from trl import ModelConfig, get_peft_config, get_quantization_config

from ..credentials import masked
from ..data.loading import DataArguments, load_splits
from ..data.mixture import Mixture
from ..rewards.environment import has_own_reward
from ..rewards.from_recipe import RecipeReward, build_rewards
from ..trainer.checks import Setup, check_setup
from ..trainer.config import MultiAdvConfig
from ..trainer.objectives.checks import OBJECTIVES
from ..trainer.saved_adapter import base_of, init_kwargs_were_used, is_adapter, load_adapter
from ..trainer.tasks import check_tasks
from ..trainer.trainer import MultiAdvTrainer
from .agent import Agent, build_agent
from .files import beside, find_recipe, read_recipe
from .hardware import hardware_defaults
from .keys import RecipeArguments, build_section, check_settings
from .progress import say
from .recorded import splits_of_dump
from .vllm_shutdown import closing_vllm

_REQUIRED = {
    "model_name_or_path": "a hub id or a model's folder",
    "dataset_name": "a hub id, a file, a folder, or a built-in task such as task:arithmetic",
    "rewards": "a list such as [{name: correct, use: math_accuracy}]",
}
_PARTS = {"model_name_or_path": "model_revision", "dataset_name": "dataset_config"}

Splits = tuple[Dataset, Dataset | None]


@dataclass
class Recipe:
    settings: dict[str, Any]
    """What the file and the overrides say, without defaults."""
    base: Path
    """The recipe's folder, where relative files are sought after the working directory."""
    options: RecipeArguments
    data: DataArguments
    model: ModelConfig
    args: MultiAdvConfig
    rewards: list[RecipeReward]
    agent: Agent
    estimator: str
    """The estimator's name, or that of a loss that takes its place."""
    setup: Setup
    adapter: Path | None = None
    """A saved adapter to go on from. `model` then names its base."""
    mixture: Mixture | None = None

    def load_data(self) -> Splits:
        def columns(task: str | None = None) -> dict[str, str]:
            own = [reward for reward in self.rewards if task is None or reward.applies_to(task)]
            return {column: reward.name for reward in own for column in reward.columns}

        whole_rows = self.agent.factory is not None  # An environment adds to the prompt from any column.
        with self.args.main_process_first(desc="loading the data"):
            if self.mixture:
                required = {task: columns(task) for task in self.mixture.parts}
                train, held_out = self.mixture.load(required, self.base, whole_rows)
            elif not self.data.dataset_name:
                train, held_out = splits_of_dump(self, columns())
            else:
                train, held_out = load_splits(
                    self.data, required_columns=columns(), base=self.base, whole_rows=whole_rows
                )
        options = self.setup.options
        check_tasks(options.task_column, options.task_shares, train)
        check_tasks(options.task_column, None, held_out)
        if self._evaluates and held_out is None:
            raise ValueError("eval_strategy and eval_on_start need held-out prompts. Set eval_size.")
        for rows in filter(None, (train, held_out)):
            self.agent.check_columns(rows.column_names)
        return train, held_out

    def check_model(self) -> None:
        """Fail now, on the model's small files, if its name is wrong or it cannot take the prompts."""
        name = self.model.model_name_or_path
        self._check_vllm_length()
        own_tokenizer = self.adapter and (self.adapter / "tokenizer_config.json").is_file()
        tokenizer = self.adapter if own_tokenizer else name
        options = self.args.model_init_kwargs
        source = {key: options[key] for key in ("revision", "trust_remote_code")}
        try:
            config = AutoConfig.from_pretrained(name, **source)
            # A multimodal model may keep its template with its processor.
            needs_template = self.data.prompt_format == "chat" and config.get_text_config() is config
            loaded = AutoTokenizer.from_pretrained(tokenizer, **source) if needs_template else None
        except (OSError, ValueError) as error:
            what = f"{name!r}, the base model of {self.adapter}" if self.adapter else f"model_name_or_path {name!r}"
            raise ValueError(masked(f"Cannot load {what}: {error}")) from error
        if loaded is not None and not loaded.chat_template:
            raise ValueError(f"{name} has no chat template. Set prompt_format: plain, or take its instruct version.")
        if loaded is not None and self.agent:
            self.agent.check_tokenizer(loaded, str(name))

    def open_trainer(self, splits: Splits) -> AbstractContextManager[MultiAdvTrainer]:
        """A trainer whose vLLM engine, if it has one, ends with the block."""
        return closing_vllm(lambda: self.build_trainer(splits))

    def build_trainer(self, splits: Splits) -> MultiAdvTrainer:
        train, held_out = splits
        self._use_one_gpu()
        set_seed(self.args.seed)  # Older releases of TRL draw the adapter's initial weights before they seed.
        model: Any = self.model.model_name_or_path
        given = {
            "reward_funcs": [reward.func for reward in self.rewards],
            "args": self.args,
            "estimator": self.setup.estimator,
            "train_dataset": train,
            "eval_dataset": held_out if self._evaluates else None,
            "peft_config": get_peft_config(self.model),
            "quantization_config": get_quantization_config(self.model),
            **self.agent.trainer_arguments(),
        }
        if self.adapter:
            model = load_adapter(self.adapter, self.args, given, base=model)
        with init_kwargs_were_used():
            return MultiAdvTrainer(model=model, **given)

    def _check_vllm_length(self) -> None:
        args = self.args
        limit, wanted = args.vllm_max_model_length, args.max_completion_length
        if args.use_vllm and args.vllm_mode == "colocate" and limit and wanted and limit <= wanted:
            say(
                f"warning: vLLM stops at vllm_max_model_length, {limit} tokens with the prompt, so no completion can "
                f"reach max_completion_length, {wanted}. Raise it to that plus the longest prompt."
            )

    def _use_one_gpu(self) -> None:
        """Where one process sees several, the Trainer would take `nn.DataParallel`, which TRL cannot train with."""
        if self.args.n_gpu > 1 and self.args.model_init_kwargs["device_map"] is None:
            say(f"Using the first of {self.args.n_gpu} GPUs. `accelerate launch` starts a process for each.")
        self.args._n_gpu = min(self.args.n_gpu, 1)

    @property
    def _evaluates(self) -> bool:
        """Whether the Trainer's own evaluation runs too."""
        return self.args.eval_strategy != "no" or self.args.eval_on_start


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


def build_recipe(settings: Mapping[str, Any], base: Path) -> Recipe:
    os.environ.update({str(name): str(value) for name, value in (settings.get("env") or {}).items()})
    mixture = Mixture.parse(settings) if settings.get("mixture") else None
    of_mixture = mixture.config(settings.get("task_shares")) if mixture else {}
    agent = build_agent({**settings, **of_mixture}, base)
    replaced = {"rewards": has_own_reward(agent.kind), "dataset_name": mixture or settings.get("recorded_rollouts")}
    for key, example in _REQUIRED.items():
        if not settings.get(key) and not replaced.get(key):
            raise ValueError(f"The recipe needs {key!r}: {example}.")

    rewards = build_rewards(settings.get("rewards"), base, agent.kind, mixture.rewards if mixture else None)
    name = beside(base, settings["model_name_or_path"])
    adapter = Path(name) if is_adapter(name) else None
    if adapter and settings.get("use_peft") is False:
        raise ValueError(f"{name} holds an adapter. Set use_peft: true to train it, or merge it into its model first.")
    values = {"disable_tqdm": not sys.stderr.isatty(), "use_peft": adapter is not None, **settings}
    values |= hardware_defaults(values)
    # TRL's default multiplies the ratios of all of a completion's tokens, which takes the weight from long ones.
    values.setdefault("vllm_importance_sampling_mode", "token_truncate")
    values["model_name_or_path"] = beside(base, base_of(adapter) or name) if adapter else name
    source, _, function = (values.get("estimator") or "").rpartition(":")
    if source.endswith(".py"):
        values["estimator"] = f"{beside(base, source)}:{function}"
    values |= _reward_settings(values, rewards) | of_mixture

    model = build_section(ModelConfig, values)
    if (model.load_in_4bit or model.load_in_8bit) and not model.use_peft:
        raise ValueError("Quantized weights cannot be trained. Set use_peft: true, which makes this QLoRA.")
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
    setup = check_setup(args, [reward.name for reward in rewards], [reward.func for reward in rewards])
    if any(reward.scale is not None for reward in rewards):
        # Checkpoints and trackers record the scales that apply, where the entries left some open.
        scales = values["estimator_kwargs"]["scale"]
        scales[:] = [scale or "group" for scale in setup.estimator.keywords.get("scale", scales)]
    method = args.loss_type if args.loss_type in OBJECTIVES else setup.estimator.name
    options, data = build_section(RecipeArguments, values), build_section(DataArguments, values)
    return Recipe(dict(settings), base, options, data, model, args, rewards, agent, method, setup, adapter, mixture)


def _reward_settings(settings: Mapping[str, Any], rewards: list[RecipeReward]) -> dict[str, Any]:
    """The config fields that the reward entries' own keys stand for."""
    values: dict[str, Any] = {}
    # reward_weights wins over the entries' weights, so that a flag can change them.
    if settings.get("reward_weights") is None:
        values["reward_weights"] = [reward.weight for reward in rewards]
    elif len(settings["reward_weights"]) != len(rewards):
        names = ", ".join(reward.name for reward in rewards)
        raise ValueError(f"reward_weights has {len(settings['reward_weights'])} values for the rewards {names}.")

    def mapping(key: str) -> dict[str, Any]:
        if not isinstance(given := settings.get(key) or {}, dict):
            raise ValueError(f"{key!r} must be a mapping, but is {given!r}.")
        return given

    for attribute, key in (("schedule", "reward_schedules"), ("noise", "reward_noise")):
        if own := {reward.name: value for reward in rewards if (value := getattr(reward, attribute)) is not None}:
            if twice := [name for name in own if name in mapping(key)]:
                raise ValueError(f"Reward {twice[0]!r} has a {attribute} in its entry and in {key}. Keep one.")
            values[key] = {**mapping(key), **own}

    # reward_targets wins too, reward by reward, and an empty value there lifts the entry's target.
    if targets := {reward.name: reward.target for reward in rewards if reward.target}:
        merged = targets | mapping("reward_targets")
        values["reward_targets"] = {name: each for name, each in merged.items() if each or name not in targets}

    if any(reward.scale is not None for reward in rewards):
        options = mapping("estimator_kwargs")
        if not isinstance(default := options.get("scale"), str | None):
            raise ValueError("Scales are given per reward both in the entries and in estimator_kwargs. Keep one.")
        scales = [default if reward.scale is None else reward.scale for reward in rewards]
        values["estimator_kwargs"] = {**options, "scale": scales}
    return values
