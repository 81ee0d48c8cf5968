"""The options once they are checked, as the stages read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field, SkipValidation

from ...estimators.noise import Noise
from ...estimators.registry import Estimator
from ...targets import Target
from ...validation import Count, Natural, Number, Options, Text
from ...weights.schedules import Schedule
from .combinations import Uses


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
    uses: Uses

    @property
    def named_targets(self) -> dict[str, Target]:
        return {self.names[column]: target for column, target in self.targets.items()}
