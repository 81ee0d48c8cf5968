"""What training would make of the starting model's scored completions, if they were its first batch."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.task_rows import task_name
from ..estimators.explain import Explanation
from ..estimators.stats import GROUP, Moments
from ..runs.completions import Scored
from ..targets.bounds import Targets
from ..targets.controller import TargetWeights
from .credit.completions import EstimatorCredit
from .credit.turns import TurnCredit
from .record.advice import Advisor
from .rollout import Batch, Rollout
from .setup import Setup


@dataclass(frozen=True)
class Preview:
    scored: Scored
    setup: Setup
    rows: list[dict[str, Any]]

    @cached_property
    def targets(self) -> Targets:
        means = zip(self.setup.names, self._rollout.rewards.nanmean(0).tolist(), strict=True)
        return self.setup.targets({name: mean for name, mean in means if not math.isnan(mean)})

    def varies(self, name: str) -> np.ndarray:
        """For each prompt, whether the reward differs within its group, from any turn on."""
        returns = self._rollout.grouped_returns[..., [self.scored.names.index(name)]].movedim(2, 0).double()
        return Moments(returns, GROUP, ddof=1).varies.any(0).flatten().numpy()

    @cached_property
    def weights(self) -> Tensor:
        controller = TargetWeights(self.setup.needs, self.setup.names, self.setup.estimator)
        controller.observe([self._rollout.grouped_rewards], self.targets)
        given = torch.tensor([spec.weight for spec in self.setup.rewards], dtype=torch.float64)
        return controller.weights(self.setup.base_weights(given))

    @cached_property
    def explanation(self) -> Explanation:
        credit = TurnCredit(self.setup) if self.setup.per_turn else EstimatorCredit(self.setup)
        return credit.assign(self._rollout, self.weights).explanation

    def imbalances(self) -> dict[str, str]:
        return Advisor(self.setup.names, self.setup.estimator).imbalances(self.explanation, self.weights)

    @cached_property
    def _rollout(self) -> Rollout:
        """The scores without the tokens, as a rank that holds none of the rows has them."""
        scored, none = self.scored, torch.zeros(0, 1, dtype=torch.long)
        tables = (each.flatten(0, 1) for each in (scored.rewards, scored.lengths, scored.truncated))
        rewards, lengths, truncated = tables
        batch = Batch(completion_ids=none, completion_mask=none)
        size, column = scored.rewards.size(1), self.setup.options.task_column or ""
        tasks = [task_name(row.get(column)) for row in self.rows for _ in range(size)]
        rollout = Rollout(batch, rewards, lengths, truncated, size, slice(0, 0), scored.turn_rewards, tasks)
        return self.setup.with_parts(rollout)
