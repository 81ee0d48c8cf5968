"""All that we read of GRPOTrainer, typed, in views of which each stage takes the smallest that serves it.

If a release moves any of it, training stops rather than go on wrongly.
"""

import logging
from asyncio import AbstractEventLoop, run_coroutine_threadsafe
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from statistics import fmean
from typing import Any, Generic, Literal, TypedDict, TypeVar, cast

import torch
import trl
from accelerate import Accelerator
from datasets import Dataset
from torch import Tensor, nn
from transformers import GenerationConfig, TrainerState
from trl.trainer import utils

from ...fast.logprobs import Plain
from ...replacing import replaced
from ...rewards.spec import RewardSpec
from ..rollout import Batch, Inputs
from .libraries import Config, Tokenizer
from .safe_config import BaseConfig

T = TypeVar("T")
# Each prompt's ids, each prompt's images, and a processor's other outputs.
Tokenized = tuple[list[list[int]], list[list[object] | None] | None, dict[str, Tensor | list[object]]]


def moved(what: str) -> RuntimeError:
    return RuntimeError(
        f"trl-multiadv cannot attach to TRL {trl.__version__}: {what}. Training would not use the estimator's "
        "advantages. Upgrade trl-multiadv, or install TRL 1.20."
    )


def check_overrides(subclass: type) -> None:
    for name, member in vars(subclass).items():
        if getattr(member, "__override__", False) and not hasattr(trl.GRPOTrainer, name):
            raise moved(f"GRPOTrainer has no method {name}")


@contextmanager
def without_message(words: str) -> Iterator[None]:
    """Within this, TRL's trainer logs nothing that has these words."""

    def keep(record: logging.LogRecord) -> bool:
        return words not in str(record.msg)

    (logger := logging.getLogger(trl.GRPOTrainer.__module__)).addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


def dataset_of(prompts: Sequence[object]) -> Dataset:
    return Dataset.from_dict({"prompt": prompts})


def dataset_from_rows(rows: list[dict[str, object]]) -> Dataset:
    return Dataset.from_list(rows)


def dataset_columns(dataset: object) -> Sequence[str]:
    """Empty where they are unknown, as a stream's may be."""
    return getattr(dataset, "column_names", None) or ()


def built_in_memory(model: Any) -> bool:
    """Whether TRL would find no folder or hub id from which to load it again."""
    return not utils.get_config_model_id(model.config)


class CompletionsTable(TypedDict):
    """The latest completions of all ranks, which TRL prints and saves."""

    prompt: deque[object]
    completion: deque[object]
    images: deque[object]
    advantages: deque[object]
    rewards: dict[str, deque[object]]
    extra: dict[str, deque[object]]


class _Field(Generic[T]):
    """An attribute of the trainer. `when` says whether it exists at the start; `inherited` skips our override."""

    def __init__(self, name: str = "", when: Callable[[Any], bool] = lambda _: True, inherited: bool = False) -> None:
        self.name, self.when, self.inherited = name, when, inherited

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name

    def __get__(self, adapter: "RunView", owner: type | None = None) -> T:
        try:
            return getattr(
                super(adapter._subclass, adapter._trainer) if self.inherited else adapter._trainer, self.name
            )
        except AttributeError:
            raise moved(f"GRPOTrainer has no attribute {self.name}") from None

    def __set__(self, adapter: "RunView", value: T) -> None:
        setattr(adapter._trainer, self.name, value)


class RunView:
    """The settings, the processes, the data and the model."""

    _trainer: trl.GRPOTrainer
    _subclass: type[Any]

    args = _Field[BaseConfig]()
    accelerator = _Field[Accelerator]()
    state = _Field[TrainerState]()
    is_in_train = _Field[bool]()
    model = _Field[nn.Module]()
    train_dataset = _Field[Dataset]()
    eval_dataset = _Field[Dataset | dict[str, Dataset]]()
    num_generations = _Field[int]()
    num_generations_eval = _Field[int]()

    @property
    def training(self) -> bool:
        return self.model.training

    @property
    def mode(self) -> Literal["train", "eval"]:
        return "train" if self.training else "eval"

    @property
    def device(self) -> torch.device:
        return self.accelerator.device

    def unwrap(self, model: nn.Module) -> nn.Module:
        return self.accelerator.unwrap_model(model)

    def gather(self, values: Tensor) -> Tensor:
        return self.accelerator.gather(values)

    def own_rows(self, total: int) -> slice:
        """This rank's part of the completions of all ranks. A group can span two parts."""
        count, rank = total // self.accelerator.num_processes, self.accelerator.process_index
        return slice(rank * count, (rank + 1) * count)


class TextView(RunView):
    """How prompts become tokens."""

    tokenizer = _Field[Tokenizer]("_tokenizer")
    eos_token_ids = _Field[list[int]]()
    chat_template = _Field[str | None]()
    template_kwargs = _Field[dict[str, object]]("chat_template_kwargs")
    processor = _Field[Tokenizer]("processing_class")
    reads_images = _Field[bool]("_is_vlm")
    tools = _Field[Sequence[object]]()
    environment_factories = _Field[Mapping[str | None, Callable[[], object]] | None]()
    environment_pool = _Field[Mapping[str | None, list[object]]](
        "_environment_pool", when=lambda self: self.environment_factories
    )
    tokenize = _Field[Callable[[list[object]], Tokenized]]("_tokenize_prompts", inherited=True)

    @property
    def own_chat_template(self) -> object:
        """The model's own, in place of which TRL may train with `chat_template`."""
        return self.processor.chat_template

    @property
    def model_config(self) -> Config:
        return cast(Config, self.model.config)

    def tokenize_with(self, tools: Sequence[object], options: Mapping[str, object], prompts: list[object]) -> Tokenized:
        """TRL renders the trainer's own tools and options. They are put back at once, or it would run these tools."""
        own = self.tools, self.template_kwargs
        self.tools, self.template_kwargs = tools, {**self.template_kwargs, **options}
        try:
            return self.tokenize(prompts)
        finally:
            self.tools, self.template_kwargs = own

    def chat_text(self, messages: list[object], opens_turn: bool) -> str:
        options = {"chat_template": self.chat_template, "add_generation_prompt": opens_turn, **self.template_kwargs}
        return self.processor.apply_chat_template(messages, tokenize=False, **options)


class ModelView(RunView):
    """How the model is wrapped and sharded, and how it scores and samples."""

    model_wrapped = _Field[nn.Module]()
    ref_model = _Field[nn.Module | None]()
    is_fsdp_enabled = _Field[bool]()
    temperature = _Field[float]()
    use_vllm = _Field[bool]()
    use_transformers_continuous_batching = _Field[bool]()
    step_in_vllm = _Field[int]("_last_loaded_step", when=lambda self: self.use_vllm)
    entropy_bonus_enabled = _Field[bool]("_entropy_bonus_enabled")
    plain_logprobs = _Field[Plain]("_get_per_token_logps_and_entropies", inherited=True)
    logprobs = _Field[Plain]("_get_per_token_logps_and_entropies")

    @property
    def uses_deepspeed(self) -> bool:
        return bool(self.accelerator.state.deepspeed_plugin)

    @property
    def zero_stage(self) -> int:
        plugin = self.accelerator.state.deepspeed_plugin
        return plugin.zero_stage if plugin else 0

    @property
    def splits_layers(self) -> bool:
        """Whether tensor, context or sequence parallelism is on."""
        parallelism = self.accelerator.parallelism_config
        return bool(parallelism and parallelism.non_data_parallel_size > 1)

    @property
    def has_dynamo(self) -> bool:
        return self.accelerator.state.dynamo_plugin.backend != "NO"

    @property
    def generate(self) -> Callable[..., Tensor]:
        """The model's method that TRL samples with."""
        return self.accelerator.unwrap_model(self.model_wrapped).generate


class LossView(ModelView):
    """TRL's loss, and its place among the micro-batches."""

    loss_type = _Field[str]()
    beta = _Field[float]()
    top_entropy_quantile = _Field[float]()
    aux_loss_enabled = _Field[bool]()
    # The training loop sets this one, at every optimizer step.
    accumulation_steps = _Field[int]("current_gradient_accumulation_steps", when=lambda _: False)
    num_iterations = _Field[int]()
    micro_steps = _Field[int]("_step")
    micro_batches = _Field[list[Batch] | None]("_buffered_inputs")
    loss = _Field[Callable[[nn.Module, Batch], Tensor]]("_compute_loss", inherited=True)

    @property
    def loss_scale(self) -> float:
        scaler = self.accelerator.scaler
        return scaler.get_scale() if scaler else 1.0


class RewardView(RunView):
    """The rewards, and the logs that they and TRL write."""

    reward_funcs = _Field[list[Callable[..., object]]]()
    reward_names = _Field[list[str]]("reward_func_names")
    reward_weights = _Field[Tensor]()
    reward_processing_classes = _Field[list[object]]()
    _calculate_rewards = _Field[Callable[..., Tensor]](inherited=True)
    _async_loop = _Field[AbstractEventLoop]("async_loop", when=lambda _: False)  # Only with an async reward or tool.
    metrics = _Field[dict[str, defaultdict[str, list[float]]]]("_metrics")
    table = _Field[CompletionsTable]("_logs")
    _pending_metrics = _Field[dict[str, list[float]]]()
    _pending_extra_logs = _Field[dict[str, list[object]]]()
    logs_completions = _Field[bool]("log_completions")
    completions_to_print = _Field[int | None]("num_completions_to_print")

    def take_rewards(self, specs: Sequence[RewardSpec]) -> None:
        """Their names, and a place for each that TRL was not given."""
        self.reward_names = [spec.name for spec in specs]
        for spec in specs[len(self.reward_funcs) :]:
            self.reward_funcs.append(spec.func)
            self.reward_processing_classes.append(None)
            self.reward_weights = torch.cat([self.reward_weights, self.reward_weights.new_ones(1)])

    def take_reward_figures(self) -> dict[str, float]:
        """What rewards gave to `log_metric` outside `generate_and_score`. Their columns are dropped."""
        figures = {name: fmean(values) for name, values in self._pending_metrics.items()}
        self._pending_metrics.clear()
        self._pending_extra_logs.clear()
        return figures

    def calculate_rewards(self, functions: Sequence[object], *batch: object) -> Tensor:
        """Have TRL call `functions` with its keywords, and gather what they give from all ranks."""
        with replaced(self._trainer, "reward_funcs", functions):
            return self._calculate_rewards(*batch)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run it where TRL runs async rewards and tools, since an async client stays bound to one loop."""
        return run_coroutine_threadsafe(work, self._async_loop).result()


class SamplingView(TextView, ModelView, RewardView):
    """All that it takes to make a batch."""

    _vllm = _Field[Any]("vllm_generation", when=lambda self: self.use_vllm)
    _generation_config = _Field[GenerationConfig]("generation_config", when=lambda self: not self.use_vllm)
    _generation_kwargs = _Field[dict[str, object]]("generation_kwargs", when=lambda self: not self.use_vllm)
    _generate_and_score = _Field[Callable[[Inputs], Batch]]("_generate_and_score_completions", inherited=True)

    _generate_turn = _Field[Callable[..., tuple[list[list[int]], list[list[float]] | None, object]]](
        "_generate_single_turn"
    )
    rollout_func = _Field[Callable[..., object] | None]()

    def generate_turn(
        self, histories: list[list[int]], tokens: int
    ) -> tuple[list[list[int]], list[list[float]] | None]:
        """At most so many `tokens` after each, and with vLLM their log-probabilities."""
        owner, name = (
            (self._vllm, "max_completion_length") if self.use_vllm else (self._generation_config, "max_new_tokens")
        )
        with replaced(owner, name, tokens):
            return self._generate_turn(histories, None, {}, 1)[:2]

    def generate_and_score(self, inputs: Inputs) -> tuple[Batch, CompletionsTable]:
        """The batch, and the rows that TRL would have added to its table. The record chooses what that shows."""
        empty: dict[str, object] = {
            key: deque() if isinstance(each, deque) else defaultdict(deque) for key, each in self.table.items()
        }
        rows = cast(CompletionsTable, empty)
        with replaced(self._trainer, "_logs", rows):
            batch = self._generate_and_score(inputs)
        keys = [key for key in batch if "advantage" in key] if isinstance(batch, Mapping) else []
        if keys != ["advantages"] or getattr(batch["advantages"], "shape", None) != (len(inputs),):
            raise moved("_generate_and_score_completions did not return one advantage per completion as 'advantages'")
        return batch, rows

    def rename_vllm_option(self, name: str, **options: object) -> None:
        """Give vLLM's sampling `options` in place of the user's `name`."""
        given = self._vllm.generation_kwargs
        self._vllm.generation_kwargs = {key: value for key, value in given.items() if key != name} | options

    def close_vllm(self) -> None:
        """Shut down a colocated engine, or free the port over which the main process sends weights to a server."""
        held = vars(self._vllm) if self.use_vllm else {}
        if "llm" in held:
            held.pop("llm").llm_engine.engine_core.shutdown()
        if "vllm_client" in held:
            held.pop("vllm_client").close_communicator()

    @contextmanager
    def sampling_aside(self, greedy: bool) -> Iterator[None]:
        """Have TRL sample rows one by one, and log nothing.

        It takes such settings only as attributes.
        """
        with ExitStack() as stack:

            def use(owner: object, **settings: object) -> None:
                for name, value in settings.items():
                    stack.callback(setattr, owner, name, getattr(owner, name))
                    setattr(owner, name, value)

            # A batch here may split a group, so vLLM must not assume runs of equal prompts.
            use(self, num_generations_eval=1, metrics=deepcopy(self.metrics))
            if greedy and self.use_vllm:
                # An engine that returns each token's candidates, which takes a top_k, refuses a temperature of 0.
                extra = self._vllm.generation_kwargs or {}  # These win over the attributes.
                filters = (extra.get("top_k", self._vllm.top_k) or 0) > 0
                best = {"temperature": float(filters), "top_k": int(filters), "top_p": 1.0, "min_p": 0.0}
                use(self._vllm, **best, generation_kwargs=extra | best)
            elif greedy:
                argmax = {"do_sample": False, "num_beams": 1} | dict.fromkeys(
                    ["temperature", "top_p", "top_k", "min_p"]
                )
                config = deepcopy(self._generation_config)
                config.update(**argmax)
                use(self, _generation_config=config, _generation_kwargs=self._generation_kwargs | argmax)
            stack.callback(self.model.train, self.training)
            yield


class SavingView(RunView):
    """What checkpoints hold, and where they go."""

    _callbacks = _Field[Any]("callback_handler")
    _control = _Field[object]("control")
    output_dir = _Field[Callable[[object], str]]("_get_output_dir")
    optimizer = _Field[torch.optim.Optimizer]()
    lr_scheduler = _Field[Any]()
    hub_model_id = _Field[str | None]()

    @property
    def plain_optimizer(self) -> torch.optim.Optimizer:
        """Without Accelerate's wrapper."""
        return getattr(self.optimizer, "optimizer", self.optimizer)

    def announce_save(self) -> None:
        self._control = self._callbacks.on_save(self.args, self.state, self._control)


class TRL(SamplingView, LossView, SavingView):
    """A live view of one trainer. Making it reads every field, so nothing can be read without being checked."""

    def __init__(self, trainer: trl.GRPOTrainer, subclass: type[Any]) -> None:
        self._trainer, self._subclass = trainer, subclass
        for field in (each for view in TRL.__mro__ for each in vars(view).values()):
            if isinstance(field, _Field) and field.when(self):
                field.__get__(self)
        if missing := CompletionsTable.__required_keys__ - self.table.keys():
            raise moved(f"GRPOTrainer no longer keeps {min(missing)} in _logs")
