"""Check a config against the rewards' names. It needs no model, so mistakes surface before one loads."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, Field, SkipValidation
from torch import nn
from trl import GRPOConfig

from ..estimators.inputs import as_weights
from ..estimators.noise import Noise, check_noise_takes_effect
from ..estimators.registry import Estimator, resolve_estimator
from ..names import suggest
from ..rewards.inspection import is_per_turn, name_of
from ..targets import Target
from ..validation import Count, Natural, Number, Options, Text
from ..weights.schedules import Curriculum, Schedule, parse_schedule
from .adapter import dataset_columns
from .config import MultiAdvConfig
from .critic.checks import check_critic
from .environments import check_weight_count, own_reward_names
from .groups_of_one import check_group_size
from .objectives.checks import OBJECTIVES, check_objective
from .reward_guard import unique_names
from .sources.recorded.checks import check_config, refusal
from .tasks import check_tasks
from .turns import check_loss_takes_turns

T = TypeVar("T")


class OwnOptions(Options):
    """The fields of `MultiAdvConfig` that our stages read. It has their defaults."""

    estimator_kwargs: object
    log_rewards: bool
    log_reward_text: bool
    dynamic_sampling: bool
    dynamic_sampling_reward: str | None
    dynamic_sampling_rounds: Count
    reward_schedules: dict[str, object] | None
    reward_noise: dict[str, object] | None
    task_column: Text | None
    task_shares: dict[Annotated[str, BeforeValidator(str)], Annotated[Number, Field(ge=0)]] | None
    reward_targets: dict[str, object] | None
    reward_weights: SkipValidation[Sequence[float] | None]  # `as_weights` checks them.
    recorded_rollouts: Text | None
    pacs_beta: Annotated[Number, Field(gt=0)]
    critic_learning_rate: Annotated[Number, Field(gt=0)]
    critic_warmup_steps: Natural


@dataclass(frozen=True)
class Setup:
    """The checked options. Rewards are referred to by their column in the reward matrix."""

    names: list[str]
    options: OwnOptions
    estimator: Estimator
    schedules: dict[int, Schedule]
    noise: dict[int, Noise]
    targets: dict[int, Target]
    sampling_reward: int | None
    per_turn: list[str]

    @property
    def named_targets(self) -> dict[str, Target]:
        return {self.names[column]: target for column, target in self.targets.items()}


def check_before_loading(
    functions: Sequence[object],
    args: GRPOConfig | None,
    dataset: object,
    choice: object,
    environment: object,
) -> Callable[[tuple[str, ...]], Setup]:
    """Check all that can be, and return the setup as a function of the names that TRL will give the rewards."""
    for index, each in enumerate(functions):
        if not callable(each) and not isinstance(each, str):
            raise ValueError(f"reward_funcs[{index}] is {each!r}. Give a function, a reward model or a model's name.")
    own = own_reward_names(environment)
    if args and args.reward_weights is not None and (own is not None or len(args.reward_weights) < len(functions)):
        check_weight_count(len(args.reward_weights), len(functions), own or [])
    options, estimator = _check_config(args, choice)
    if options.dynamic_sampling and dataset is not None and not isinstance(dataset, Sized):
        raise ValueError("dynamic_sampling draws new prompts by index, which a streaming dataset does not allow.")
    if options.dynamic_sampling and {"image", "images"} & set(dataset_columns(dataset)):
        raise ValueError("dynamic_sampling cannot merge batches that contain images.")
    check_tasks(options.task_column, options.task_shares, dataset)
    setup_for = lru_cache(partial(_check_names, options, estimator, _per_turn(functions, args)))
    plain = [name_of(each) for each in functions if callable(each) and not isinstance(each, nn.Module)]
    if own is not None and len(plain) == len(functions):  # Otherwise TRL has yet to name some rewards.
        setup_for(tuple(unique_names(plain + own)))
    return setup_for


def check_setup(args: GRPOConfig, reward_names: Sequence[str], functions: Sequence[object] = ()) -> Setup:
    return _check_names(*_check_config(args, None), _per_turn(functions, args), tuple(reward_names))


def _per_turn(functions: Sequence[object], args: GRPOConfig | None) -> list[int]:
    found = {column: name_of(each) for column, each in enumerate(functions) if callable(each) and is_per_turn(each)}
    for name in found.values():
        check_loss_takes_turns(args, name)
    return list(found)


def _check_config(args: GRPOConfig | None, choice: object) -> tuple[OwnOptions, Estimator]:
    def given(name: str) -> object:
        return getattr(args, name, getattr(MultiAdvConfig, name))  # A plain GRPOConfig leaves ours at their defaults.

    options = OwnOptions.parse({name: given(name) for name in OwnOptions.model_fields})
    if options.dynamic_sampling_reward is not None and not options.dynamic_sampling:
        raise ValueError("`dynamic_sampling_reward` has no effect without dynamic_sampling=True.")
    check_tasks(options.task_column, options.task_shares, None)
    if options.task_column and args and args.remove_unused_columns:
        raise ValueError("remove_unused_columns=True would remove the column that `task_column` names.")
    choice = given("estimator") if choice is None else choice
    if args is not None:
        _refuse_trl_aggregation(args)
        if options.recorded_rollouts:
            check_config(args)
        if args.reward_weights is not None:
            as_weights(args.reward_weights, len(args.reward_weights))
        if args.loss_type in OBJECTIVES:
            named = resolve_estimator(choice, has_critic=True)
            choice = check_objective(
                args, named, options.estimator_kwargs, options.reward_noise, options.reward_targets
            )
    estimator = resolve_estimator(choice, options.estimator_kwargs, has_critic=True)
    if args is not None:
        check_group_size(args, estimator, options.dynamic_sampling)
        if estimator.method.needs_critic:
            check_critic(args, estimator, options.critic_warmup_steps, options.reward_noise)
    return options, estimator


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


def _check_names(
    options: OwnOptions, estimator: Estimator, per_turn: list[int], reward_names: tuple[str, ...]
) -> Setup:
    names = list(reward_names)

    def column(option: str, name: str) -> int:
        if name not in names:
            raise ValueError(f"`{option}` names {name!r}, which is not a reward. {suggest(name, names)}")
        return names.index(name)

    def by_column(option: str, specs: Mapping[str, object] | None, parse: Callable[[object, str], T]) -> dict[int, T]:
        parsed = {}
        for name, spec in (specs or {}).items():
            index = column(option, name)
            try:
                parsed[index] = parse(spec, name)
            except ValueError as error:
                raise ValueError(f"`{option}` for reward {name!r}: {error}") from error
        return parsed

    estimator.check_reward_count(len(names))
    schedules = by_column("reward_schedules", options.reward_schedules, partial(parse_schedule, names=names))
    if options.recorded_rollouts and any(isinstance(each, Curriculum) for each in schedules.values()):
        raise refusal("a curriculum", "it waits for the model's own samples to improve. Use a schedule by step")
    noise = by_column("reward_noise", options.reward_noise, lambda spec, _: Noise.parse(spec))
    for index in noise:
        if index in per_turn:
            raise ValueError(f"`reward_noise` is for 0/1 rewards, and the sums of {names[index]!r} over turns are not.")
        check_noise_takes_effect(estimator, index, names[index])
    targets = by_column("reward_targets", options.reward_targets, lambda spec, _: Target.parse(spec))
    weights = dict(enumerate(() if options.reward_weights is None else options.reward_weights))
    for index in targets:
        others = {
            "its weight would be ignored; leave it at 1": weights.get(index, 1) not in (0, 1),
            "its schedule would be ignored; remove one of the two": index in schedules,
            "`reward_noise` would make it a target on the noisy labels; remove one of the two": index in noise,
        }
        if clash := next((text for text, applies in others.items() if applies), None):
            raise ValueError(f"Reward {names[index]!r} has a target, which sets its weight, so {clash}.")
        if estimator.method.divides_by_mean and targets[index].at_most is not None:
            raise ValueError(
                f"`at_most` gives {names[index]!r} a negative weight, and {estimator.name} cannot take the negative "
                "totals that follow. Use gdpo, or score from 0 upwards and give `at_least`."
            )
    sampled_by = options.dynamic_sampling_reward
    sampling_reward = None if sampled_by is None else column("dynamic_sampling_reward", sampled_by)
    return Setup(names, options, estimator, schedules, noise, targets, sampling_reward, [names[i] for i in per_turn])
