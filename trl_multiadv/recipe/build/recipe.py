"""A checked recipe, which loads its data and makes its trainer."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers.models.auto import AutoConfig, AutoTokenizer
from trl import ModelConfig, get_peft_config, get_quantization_config

from ...credentials import masked
from ...data.loading import DataArguments, load_splits
from ...data.mixture import Mixture
from ...rewards.base import as_function
from ...rewards.spec import RewardSpec
from ...runs.files import Json
from ...trainer.for_recipes import (
    ChatTemplate,
    Context,
    MultiAdvConfig,
    MultiAdvTrainer,
    Setup,
    check_recorded,
    check_tasks,
    init_kwargs_were_used,
    load_adapter,
)
from ..keys import RecipeArguments
from ..run.progress import say
from ..run.vllm_shutdown import closing_vllm
from ..warm_start.options import WarmStart
from .agent import Agent
from .defaults import HOLD_OUT
from .files import beside
from .recorded import splits_of_dump

Splits = tuple[Dataset, Dataset | None]
_CONTEXT_KEYS = ("max_position_embeddings", "rope_parameters", "rope_scaling")


@dataclass
class Recipe:
    settings: dict[str, Any]
    """What the file and the overrides say, without defaults."""
    base: Path
    """The recipe's folder, where relative files are sought after the working directory."""
    defaults: Json
    """What was chosen for the keys that `settings` leave open."""
    earlier: Json | None
    """The run file that those came from, if they are not new."""
    options: RecipeArguments
    data: DataArguments
    model: ModelConfig
    args: MultiAdvConfig
    rewards: list[RewardSpec]
    agent: Agent
    estimator: str
    """The estimator's name, or that of a loss that takes its place."""
    setup: Setup
    adapter: Path | None = None
    """A saved adapter to go on from. `model` then names its base."""
    mixture: Mixture | None = None
    warm_start: WarmStart | None = None

    def load_data(self) -> Splits:
        def columns(task: str | None = None) -> dict[str, str]:
            return {column: each.name for each in self.rewards if each.applies_to(task) for column in each.all_columns}

        whole_rows = self.agent.reads_rows
        spare = HOLD_OUT in self.defaults
        with self.args.main_process_first(desc="loading the data"):
            if self.mixture:
                required = {task: columns(task) for task in self.mixture.parts}
                train, held_out = self.mixture.load(required, self.base, whole_rows, spare)
            elif not self.data.dataset_name:
                model = str(self.model.model_name_or_path)
                self.data, (train, held_out) = splits_of_dump(self.data, self.args, model, self.base, columns())
            else:
                train, held_out = load_splits(
                    self.data,
                    required_columns=columns(),
                    base=self.base,
                    whole_rows=whole_rows,
                    task_column=self.args.task_column,
                    spare=spare,
                )
        options = self.setup.options
        check_tasks(options.task_column, options.task_shares, train)
        check_tasks(options.task_column, None, held_out)
        if self._evaluates and held_out is None:
            raise ValueError("eval_strategy and eval_on_start need held-out prompts. Set eval_size.")
        for rows in filter(None, (train, held_out)):
            self.agent.check_columns(rows.column_names)
        return train, held_out

    def check_dump(self, splits: Splits) -> None:
        """Find and check the dump, if there is one, before anything in the run's folder is moved."""
        if path := self.args.recorded_rollouts:
            self.args.recorded_rollouts = beside(self.base, path)
            check_recorded(self.rewards, self.args, splits[0])

    @cached_property
    def small_files(self) -> tuple[Any, Any, ChatTemplate]:
        """The model's config, its tokenizer and its chat template."""
        name = self.model.model_name_or_path
        own_tokenizer = self.adapter and (self.adapter / "tokenizer_config.json").is_file()
        options = self.args.model_init_kwargs
        source = {key: options[key] for key in ("revision", "trust_remote_code")}
        try:
            config = AutoConfig.from_pretrained(name, **source)
            loaded = AutoTokenizer.from_pretrained(self.adapter if own_tokenizer else name, **source)
        except (OSError, ValueError) as error:
            what = f"{name!r}, the base model of {self.adapter}" if self.adapter else f"model_name_or_path {name!r}"
            raise ValueError(masked(f"Cannot load {what}: {error}")) from error
        config.update({key: value for key, value in options.items() if key in _CONTEXT_KEYS})
        has_processor = config.get_text_config() is not config
        return config, loaded, ChatTemplate(loaded, self.args.chat_template_kwargs, in_parts=has_processor)

    def check_model(self, train: Dataset | None = None, held_out: Dataset | None = None) -> None:
        """Fail now, on the model's small files, if its name is wrong or it cannot take the prompts."""
        name, (config, loaded, template) = self.model.model_name_or_path, self.small_files
        # A multimodal model may keep its template with its processor.
        needs_template = self.data.prompt_format == "chat" and config.get_text_config() is config
        if needs_template and not loaded.chat_template:
            raise ValueError(f"{name} has no chat template. Set prompt_format: plain, or take its instruct version.")
        if needs_template and self.agent:
            self.agent.check_tokenizer(loaded, str(name))
        data, tools = {"training": train, "held-out": held_out}, self.agent.tools if self.agent else None
        Context(config, self.args).check_data(data, loaded, template, tools)

    def model_arguments(self) -> dict[str, Any]:
        """What TRL's trainers make the model from."""
        given = {"peft_config": get_peft_config(self.model), "quantization_config": get_quantization_config(self.model)}
        name = self.model.model_name_or_path
        return {"model": load_adapter(self.adapter, self.args, given, base=name) if self.adapter else name, **given}

    def open_trainer(self, splits: Splits) -> AbstractContextManager[MultiAdvTrainer]:
        """A trainer whose vLLM engine, if it has one, ends with the block."""
        return closing_vllm(lambda: self.build_trainer(splits))

    def build_trainer(self, splits: Splits) -> MultiAdvTrainer:
        train, held_out = splits
        self._use_one_gpu()
        given = {
            "reward_funcs": list(map(as_function, self.rewards)),
            "args": self.args,
            "estimator": self.setup.estimator,
            "train_dataset": train,
            "eval_dataset": held_out if self._evaluates else None,
            **self.model_arguments(),
            **self.agent.trainer_arguments(),
        }
        with init_kwargs_were_used():
            return MultiAdvTrainer(**given)

    def _use_one_gpu(self) -> None:
        """Where one process sees several, the Trainer would take `nn.DataParallel`, which TRL cannot train with."""
        if self.args.n_gpu > 1 and self.args.model_init_kwargs["device_map"] is None:
            say(f"Using the first of {self.args.n_gpu} GPUs. `accelerate launch` starts a process for each.")
        self.args._n_gpu = min(self.args.n_gpu, 1)  # noqa: SLF001

    @property
    def _evaluates(self) -> bool:
        """Whether the Trainer's own evaluation runs on the held-out prompts, for lack of validation prompts."""
        validates = self.args.validation_size or (self.setup.options.ensures and self.earlier is not None)
        return (self.args.eval_strategy != "no" or self.args.eval_on_start) and not validates
