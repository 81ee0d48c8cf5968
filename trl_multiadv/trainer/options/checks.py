"""Check a config against the rewards' names. It needs no model, so mistakes surface before one loads."""

from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import TypeVar

from datasets import Dataset
from torch import nn
from trl import GRPOConfig

from ...combinations import F, Uses, refuse_clashes
from ...conversations.protocol import check_partner
from ...data.task_rows import rows_by_task
from ...estimators.inputs import as_weights
from ...estimators.noise import Noise
from ...estimators.registry import DEFAULT_ESTIMATOR, Estimator, resolve_estimator
from ...names import suggest
from ...rewards.base import specs_of
from ...rewards.classifier import ACCESS_OPTIONS, outline
from ...rewards.inspection import RewardFunc, name_of
from ...rewards.spec import BY_NAME, RewardSpec, unique_names, with_settings
from ...schedules import parse_schedule
from ...targets.bounds import KL, Need
from ...validation import errors_about
from ..attach.adapter import dataset_columns
from ..attach.environments import check_weight_count, own_reward_names
from ..attach.libraries import Transformer
from ..config import MultiAdvConfig
from ..objectives import OBJECTIVES
from ..setup import OwnOptions, Setup
from . import features
from .tasks import check_tasks

T = TypeVar("T")
_CENTRED = resolve_estimator("dr_grpo")  # This is ROVER's target, and it shows how the rewards share PACS's.


def read_rewards(functions: Sequence[object], names: Sequence[str] | None = None) -> list[RewardSpec]:
    """Without TRL's `names`, a reward model has a stand-in for its name."""
    plain: list[RewardFunc | None] = [
        each if callable(each) and not isinstance(each, nn.Module) else None for each in functions
    ]
    names = [name_of(each) if each else "model" for each in plain] if names is None else names
    return specs_of(plain, unique_names(names))


def check_before_loading(
    functions: Sequence[object],
    args: GRPOConfig | None,
    dataset: object,
    choice: object,
    keywords: Mapping[str, object],
) -> Callable[[Sequence[RewardSpec]], Setup]:
    """Check all that can be, and return the setup as a function of the rewards, once TRL has loaded and named them."""
    for index, each in enumerate(functions):
        if not callable(each) and not isinstance(each, str):
            raise ValueError(f"reward_funcs[{index}] is {each!r}. Give a function, a reward model or a model's name.")
    own = own_reward_names(keywords.get("environment_factory"))
    if args and args.reward_weights is not None and (own is not None or len(args.reward_weights) < len(functions)):
        check_weight_count(len(args.reward_weights), len(functions), own or [])
    specs = read_rewards(functions)
    setup_for = _check_config(args, choice, specs, dataset, keywords)
    if own is not None and not any(spec.scored_by_trl for spec in specs):
        setup_for(read_rewards(functions, [*(spec.name for spec in specs), *own]))
    loading: dict[str, object] = {"trust_remote_code": getattr(args, "trust_remote_code", False)}
    loading |= getattr(args, "model_init_kwargs", None) or {}
    for name in (each for each in functions if isinstance(each, str)):  # TRL would make up a head that is missing.
        model: Transformer = outline(name, {key: loading[key] for key in ACCESS_OPTIONS if key in loading})
        if model.config.num_labels > 1:
            raise ValueError(f"{name!r} has several labels. Pass rewards.reward_model({name!r}, label=...).")
    return setup_for


def check_setup(args: object, specs: Sequence[RewardSpec], keywords: Mapping[str, object] = {}) -> Setup:
    """`args` is a config, or any object with some of `MultiAdvConfig`'s fields."""
    return _check_config(args, None, specs, None, keywords)(specs)


def own_options(args: object) -> OwnOptions:
    return OwnOptions.parse({name: _given(args, name) for name in OwnOptions.model_fields})


def _given(args: object, name: str) -> object:
    return getattr(args, name, getattr(MultiAdvConfig, name))  # A plain GRPOConfig leaves ours at their defaults.


def _check_config(
    args: object,
    choice: object,
    specs: Sequence[RewardSpec],
    dataset: object,
    keywords: Mapping[str, object],
) -> Callable[[Sequence[RewardSpec]], Setup]:
    given, options = partial(_given, args), own_options(args)
    choice, uses = given("estimator") if choice is None else choice, dict(features.of_arguments(dataset, keywords))
    if given("loss_type") in OBJECTIVES:
        chosen = resolve_estimator(choice, has_critic=True).name not in (DEFAULT_ESTIMATOR, _CENTRED.name)
        choice, uses[F.ESTIMATOR] = _CENTRED, chosen or bool(options.estimator_kwargs)
    estimator = resolve_estimator(choice, options.estimator_kwargs, has_critic=True)
    if options.reward_weights is not None:
        as_weights(options.reward_weights, len(options.reward_weights))
    per_turn = [spec.name for spec in specs if spec.per_turn]
    refuse_clashes(uses := {**uses, **features.of_config(args, options, estimator, per_turn)})
    _check_conversation(keywords.get("conversation"), args, options, specs, dataset)
    check_tasks(options.task_column, options.task_shares, dataset)
    if isinstance(args, GRPOConfig):
        _refuse_trl_aggregation(args)
        _check_values(args, options, estimator)
    tasks = list(options.task_shares) if options.task_shares else None
    if (
        tasks is None
        and (options.reward_targets or options.kl_budgets)
        and options.task_column
        and isinstance(dataset, Dataset)
    ):
        tasks = list(filter(None, rows_by_task(dataset, options.task_column)))
    return partial(_check_names, options, estimator, tasks, uses)


def _check_conversation(
    factory: object, args: object, options: OwnOptions, specs: Sequence[RewardSpec], dataset: object
) -> None:
    needing = [f"`{name}`" for name in ("max_turns", "max_step_seconds") if getattr(options, name)]
    needing += [f"The reward {each.name!r}" for spec in specs for each in spec.with_gates() if each.reads_conversation]
    if factory is not None:
        check_partner(factory, dataset_columns(dataset) or None)
        if not _given(args, "max_completion_length"):
            raise ValueError("A conversation needs a max_completion_length, for all its turns together.")
    elif needing:
        raise ValueError(f"{needing[0]} has no effect without `conversation`.")


def _check_values(args: GRPOConfig, options: OwnOptions, estimator: Estimator) -> None:
    if options.dynamic_sampling_reward is not None and not options.dynamic_sampling:
        raise ValueError("`dynamic_sampling_reward` has no effect without dynamic_sampling=True.")
    if options.ensure_targets_steps is not None and not options.ensure_targets:
        raise ValueError("`ensure_targets_steps` has no effect with ensure_targets=False.")
    if options.recorded_rollouts and not args.beta > 0:
        raise ValueError(f"With recorded_rollouts, `beta` must be above 0, not {args.beta}.")
    if args.loss_type == "pacs" and args.per_device_train_batch_size % (args.num_generations or 1):
        raise ValueError(
            "loss_type='pacs' compares the completions of a group in one pass, so per_device_train_batch_size "
            f"({args.per_device_train_batch_size}) must be a multiple of num_generations ({args.num_generations})."
        )
    if args.num_generations == args.generation_batch_size == 1:
        raise ValueError(
            "With num_generations=1, completions are compared across the batch, and this batch has only one. "
            "Raise per_device_train_batch_size or gradient_accumulation_steps."
        )
    if estimator.method.needs_critic and 0 < args.max_steps <= options.critic_warmup_steps:
        raise ValueError(
            f"critic_warmup_steps ({options.critic_warmup_steps}) takes all of max_steps ({args.max_steps}), so the "
            "policy would never be trained."
        )


def _refuse_trl_aggregation(args: GRPOConfig) -> None:
    if args.multi_objective_aggregation != "sum_then_normalize":
        raise ValueError(
            f"multi_objective_aggregation={args.multi_objective_aggregation!r} would be overridden by the estimator. "
            "Remove it; estimator='gdpo' with estimator_kwargs={'eps': 1e-4} does what 'normalize_then_sum' does."
        )
    if args.scale_rewards != "group":
        same = "'dr_grpo'" if args.scale_rewards == "none" else "'reward_sum' with estimator_kwargs={'scale': 'batch'}"
        raise ValueError(
            f"scale_rewards={args.scale_rewards!r} would be overridden by the estimator. Remove it; "
            f"estimator={same} does the same, and estimator_kwargs['scale'] sets it for other estimators."
        )


def _zeros(completions: Sized, **_: object) -> list[float]:
    return [0.0] * len(completions)


def _check_names(
    options: OwnOptions,
    estimator: Estimator,
    tasks: Collection[str] | None,
    uses: Uses,
    given: Sequence[RewardSpec],
) -> Setup:
    specs = with_settings(given, dict(options))
    if budgets := options.kl_budgets:
        specs.append(RewardSpec(KL, _zeros, tasks=frozenset(budgets), measures_kl=True, target={"at_most": budgets}))
    names = [spec.name for spec in specs]

    def by_column(option: str, parse: Callable[[object, str], T]) -> dict[int, T]:
        parsed = {}
        for index, spec in enumerate(specs):
            if (value := getattr(spec, BY_NAME[option])) is not None:
                with errors_about(f"`{option}` for reward {spec.name!r}"):
                    parsed[index] = parse(value, spec.name)
        return parsed

    if budgets and isinstance(scale := estimator.keywords.get("scale"), tuple) and estimator.built_in:
        estimator = replace(estimator, keywords=estimator.keywords | {"scale": (*scale, "group")})
    estimator.check_reward_count(len(names))
    schedules = by_column("reward_schedules", partial(parse_schedule, names=names))
    noise = by_column("reward_noise", lambda spec, _: Noise.parse(spec))
    stated = by_column("reward_targets", lambda spec, _: Need.by_task(spec))
    needs = {index: by_task[None] for index, by_task in stated.items() if None in by_task}
    parts = [(index, task) for index, by_task in stated.items() for task in by_task if task is not None]
    needs |= {len(names) + place: stated[index][task] for place, (index, task) in enumerate(parts)}
    if parts and not options.task_column:
        raise ValueError(f"A bound of {names[parts[0][0]]!r} is for each task, which needs a mixture or `task_column`.")
    for index, task in parts:
        if tasks is not None and task not in tasks:
            raise ValueError(f"A bound of {names[index]!r} is for {task!r}, which is no task. {suggest(task, tasks)}")
    names += [f"{names[index]}/{task}" for index, task in parts]
    if isinstance(scale := estimator.keywords.get("scale"), tuple) and estimator.built_in:
        scale += tuple(scale[index] for index, _ in parts)
        estimator = replace(estimator, keywords=estimator.keywords | {"scale": scale})
    if len(set(taken := names + [KL] * bool(options.kl_budget))) < len(taken):
        raise ValueError(f"The figures of a bound are named {max(taken, key=taken.count)!r}. Rename that reward.")
    if (sampled_by := options.dynamic_sampling_reward) not in (None, *names):
        raise ValueError(
            f"`dynamic_sampling_reward` names {sampled_by!r}, which is not a reward. {suggest(sampled_by, names)}"
        )
    sampling_reward = None if sampled_by is None else names.index(sampled_by)
    setup = Setup(specs, names, options, estimator, schedules, noise, needs, sampling_reward, uses, parts)
    refuse_clashes({**uses, **features.of_rewards(setup)})
    return setup
