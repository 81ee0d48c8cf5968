"""The options once they are checked, as the stages read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import BeforeValidator, Field, SkipValidation, field_validator
from torch import Tensor

from ..combinations import Uses
from ..estimators.noise import Noise
from ..estimators.registry import Estimator
from ..rewards.spec import RewardSpec
from ..schedules import Schedule
from ..targets.bounds import KL, Need, Target
from ..validation import Count, Natural, Number, Options, Text, errors_about
from .rollout import Rollout


class _Budget(Options):
    kl_at_most: Annotated[Number, Field(gt=0)]


class OwnOptions(Options):
    """The fields of `MultiAdvConfig` that our stages read. It has their defaults."""

    estimator_kwargs: object
    use_cuda_graphs: bool
    micro_batch_tokens: Count | None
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
    ensure_targets: bool
    ensure_targets_steps: Natural | None
    validation_size: Annotated[Count, Field(ge=2)] | None
    kl_at_most: object
    reward_weights: SkipValidation[Sequence[float] | None]  # `as_weights` checks them.
    recorded_rollouts: Text | None
    max_turns: Count | None
    max_step_seconds: Annotated[Number, Field(gt=0)] | None
    pacs_beta: Annotated[Number, Field(gt=0)]
    critic_learning_rate: Annotated[Number, Field(gt=0)]
    critic_warmup_steps: Natural

    @field_validator("kl_at_most")
    @classmethod
    def _budgets(cls, given: object) -> object:
        if isinstance(given, Mapping):
            return {str(task): _Budget.parse({"kl_at_most": each}).kl_at_most for task, each in given.items()} or None
        return None if given is None else _Budget.parse({"kl_at_most": given}).kl_at_most

    @property
    def kl_budget(self) -> float | None:
        """On all prompts together."""
        return self.kl_at_most if isinstance(self.kl_at_most, float) else None

    @property
    def kl_budgets(self) -> dict[str, float]:
        """By task."""
        return self.kl_at_most if isinstance(self.kl_at_most, dict) else {}

    @property
    def ensures(self) -> bool:
        return self.ensure_targets and (any((self.reward_targets or {}).values()) or self.kl_at_most is not None)


@dataclass(frozen=True)
class Setup:
    """The checked options. Rewards are referred to by their column in the reward matrix."""

    rewards: list[RewardSpec]
    names: list[str]
    options: OwnOptions
    estimator: Estimator
    schedules: dict[int, Schedule]
    noise: dict[int, Noise]
    needs: dict[int, Need]
    sampling_reward: int | None
    uses: Uses
    parts: list[tuple[int, str]]
    """A bound for one task has a column of its own, after the rewards': this reward, on the rows of this task."""

    def targets(self, starts: Mapping[str, float] = {}, tolerances: Mapping[str, float] = {}) -> dict[str, Target]:
        """The needs in numbers, and any budget on the KL. `starts` holds the starting model's means."""
        targets = {}
        for column, need in self.needs.items():
            with errors_about(f"The target on {(name := self.names[column])!r}"):
                targets[name] = need.target(starts.get(name), tolerances.get(name, 0.0))
        return targets | ({KL: Target(at_most=budget)} if (budget := self.options.kl_budget) else {})

    def with_parts(self, rollout: Rollout) -> Rollout:
        if not self.parts:
            return rollout
        tables = zip(rollout.turn_rewards, rollout.tasks, strict=False)
        turns = [self.with_columns(table, [task] * len(table)) for table, task in tables]
        return replace(rollout, rewards=self.with_columns(rollout.rewards, rollout.tasks), turn_rewards=turns)

    def with_columns(self, rewards: Tensor, tasks: Sequence[str | None]) -> Tensor:
        """`rewards`, which is [rows, rewards], with the parts' columns."""
        own = [(column, torch.tensor([each == task for each in tasks])) for column, task in self.parts]
        return torch.column_stack([rewards, *(rewards[:, column].where(rows, torch.nan) for column, rows in own)])

    def base_weights(self, given: Tensor) -> Tensor:
        """From TRL's weights, one for each column. A reward with parts acts only through them."""
        weights = torch.cat([given, given.new_ones(len(self.parts))])
        weights[[column for column, _ in self.parts]] = 0
        return weights

    def fixed_weights(self, given: Tensor) -> dict[str, float]:
        """Those of the rewards without a target."""
        weights: list[float] = self.base_weights(given).tolist()
        return {name: weights[column] for column, name in enumerate(self.names) if column not in self.needs}

    @property
    def owners(self) -> list[str]:
        """For each column, the reward that it comes from."""
        return self.names[: len(self.names) - len(self.parts)] + [self.names[column] for column, _ in self.parts]

    @property
    def kl_columns(self) -> dict[int, str]:
        """Those of the budgets on the KL, each with its task."""
        parts = enumerate(self.parts, len(self.rewards))
        return {column: task for column, (owner, task) in parts if self.rewards[owner].measures_kl}

    @property
    def has_untrained_tasks(self) -> bool:
        return 0 in (self.options.task_shares or {}).values()

    @property
    def per_turn(self) -> bool:
        return any(spec.per_turn for spec in self.rewards)
