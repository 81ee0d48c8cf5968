"""The options of `async_loop`, checked as far as they can be before the rewards are known, and then against those."""

import pickle
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ..combinations import F, refuse_clashes
from ..estimators.inputs import as_weights
from ..estimators.registry import resolve_estimator
from ..rewards.spec import RewardSpec
from ..targets.bounds import Need
from ..trainer.options.checks import check_setup
from ..trainer.setup import Setup
from ..validation import Count, Options, errors_about


class LoopOptions(Options):
    estimator: object
    estimator_kwargs: object
    reward_weights: Any
    reward_targets: dict[str, object] | None
    window: Annotated[Count, Field(le=4096)]
    log_rewards: bool
    log_reward_text: bool

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        method = resolve_estimator(self.estimator, self.estimator_kwargs, has_critic=True).method
        if self.reward_weights is not None:
            as_weights(self.reward_weights, len(self.reward_weights))
        needs: list[tuple[str | None, Need]] = []
        for name, given in (self.reward_targets or {}).items():
            with errors_about(f"The target on {name!r}"):
                needs += Need.by_task(given).items()
        uses = {F.CRITIC: method.needs_critic, F.TASK_BOUND: any(task for task, _ in needs)}
        uses[F.START] = any(need.is_relative for _, need in needs)
        refuse_clashes({F.ASYNC: True, **uses})
        if self.window < method.fewest_prompts:
            raise ValueError(f"This estimator needs a window of at least {method.fewest_prompts} groups.")
        try:
            pickle.dumps((self.estimator, self.estimator_kwargs))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(f"The estimator goes to another process, so define it in a module: {error}") from error
        return self

    def setup(self, specs: Sequence[RewardSpec]) -> Setup:
        refuse_clashes({F.ASYNC: True, F.PER_TURN: any(spec.per_turn for spec in specs)})
        if self.reward_weights is not None and len(self.reward_weights) != len(specs):
            names = ", ".join(spec.name for spec in specs)
            raise ValueError(f"reward_weights needs one weight for each of the rewards {names}.")
        return check_setup(SimpleNamespace(**dict(self)), specs)
