"""What the rewards make of the untrained model's completions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...credentials import masked
from ...estimators.diagnostics import diagnose
from ...estimators.explain import Explanation
from ...estimators.stats import GROUP, Moments
from ...trainer.credit.completions import EstimatorCredit
from ...trainer.credit.turns import TurnCredit
from ...trainer.options.setup import Setup
from ...trainer.rollout import Batch, Rollout
from ...trainer.sources.held_out import Scored
from ...trainer.sources.tasks import task_name
from ...transcripts import transcript
from ...weights.targets import TargetWeights
from .scoring import Row


@dataclass(frozen=True)
class Sample:
    rows: list[Row]
    scored: Scored
    setup: Setup
    base_weights: list[float]

    def __post_init__(self) -> None:
        means = zip(self.setup.names, self._rollout.rewards.nanmean(0).tolist(), strict=True)
        self.setup.resolve({name: mean for name, mean in means if not math.isnan(mean)})  # This is the starting model.

    def scores(self, name: str) -> np.ndarray:
        """[prompts, generations], with NaN for missing."""
        return self.scored.rewards[..., self.scored.names.index(name)].double().numpy()

    def varies(self, name: str) -> np.ndarray:
        """For each prompt, whether the reward differs within its group, from any turn on."""
        returns = self._rollout.grouped_returns[..., [self.scored.names.index(name)]].movedim(2, 0).double()
        return Moments(returns, GROUP, ddof=1).varies.any(0).flatten().numpy()

    def ranked(self, name: str, sign: int) -> list[tuple[Row, str, float]]:
        """The completions that have the reward, from best to worst."""
        groups = zip(self.rows, self.scored.completions, self.scores(name).tolist(), strict=True)
        found = [
            (row, transcript(text), score)
            for row, texts, scores in groups
            for text, score in zip(texts, scores, strict=True)
            if not math.isnan(score)
        ]
        return sorted(found, key=lambda each: -sign * each[2])

    @cached_property
    def weights(self) -> Tensor:
        """With each target's weight as training would set it, if this were its first batch."""
        targets = TargetWeights(self.setup.targets, self.setup.names, self.setup.estimator)
        targets.observe([self._rollout.grouped_rewards])
        return targets.weights(self.setup.base_weights(torch.tensor(self.base_weights, dtype=torch.float64)), 0)

    @cached_property
    def explanation(self) -> Explanation:
        credit = TurnCredit(self.setup) if self.setup.per_turn else EstimatorCredit(self.setup)
        return credit.assign(self._rollout, self.weights).explanation

    def figures(self, name: str, seen: np.ndarray) -> dict[str, Any]:
        """`seen` holds every score that the reward gave. It declares no range, so high and low are halves of that."""
        column, scores, varies = self.scored.names.index(name), self.scores(name), self.varies(name)
        level = np.array([np.nanmean(group) for group in scores[~varies & ~np.isnan(scores).all(1)]])
        middle = (seen.min() + seen.max()) / 2 if len(set(seen)) > 1 else 0
        diagnosis, target = diagnose(self.explanation), self.setup.named_targets.get(name)
        mean = _number(diagnosis.mean[column])
        gap = None if target is None or mean is None else max(target.gap(mean), 0.0)
        ranked = self.ranked(name, 1)
        return {
            "mean": mean,
            "missing": _number(diagnosis.missing[column]),
            "groups": {
                "vary": int(varies.sum()),
                "all_high": int((level > middle).sum()),
                "all_low": int((level <= middle).sum()),
            },
            "weight": self.weights[column].item(),
            "share": None if diagnosis.share is None else _number(diagnosis.share[column]),
            "target": target and target.model_dump() | {"gap": gap},
            "examples": {
                end: {"score": score, "prompt": masked(transcript(row["prompt"])), "completion": masked(text)}
                for end, (row, text, score) in zip(("highest", "lowest"), ranked[:1] + ranked[-1:], strict=False)
            },
        }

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


def _number(value: Tensor) -> float | None:
    return None if value.isnan() else value.item()
