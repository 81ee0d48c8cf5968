"""The logged figures, computed from all completions since the last log. TRL averages its batches' averages."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...estimators.diagnostics import Tally, diagnose
from ...estimators.explain import Explanation, concatenate
from ...intervals import estimate, within
from ...targets.bounds import Target, Targets
from ..rollout import Rollout
from ..stages import ByTurn

_PER_REWARD = ("share", "opposes", "constant", "missing", "effective_weight", "shrinkage")


class MetricWindow:
    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._group_size = names, 1
        self._samples: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
        self._explanations: list[Explanation] = []
        self._weights: list[Tensor] = []
        self._turns, self._unpadded = Tally(), Tally()

    def add(
        self,
        sampled: Sequence[Rollout],
        explanation: Explanation,
        weights: Tensor,
        by_turn: ByTurn | None,
        real: Tensor,
    ) -> None:
        """`sampled` is all that the policy generated; `explanation` covers the groups that it is trained on."""
        for rollout in sampled:
            rewards, self._group_size = rollout.rewards.double(), rollout.group_size
            totals = (rewards * weights).nansum(-1).masked_fill(rewards.isnan().all(-1), torch.nan)
            self._samples.append((rewards, totals, rollout.lengths.double(), rollout.truncated))
        self._explanations.append(explanation)
        self._weights.append(weights)
        self._unpadded.add_rewards(explanation.rewards, real)
        if by_turn is not None:  # Each turn counts as a completion would, since a mean over turns hides their signal.
            advantages, parts = by_turn.advantages.flatten(1), by_turn.contributions
            real = torch.ones_like(advantages, dtype=torch.bool)
            self._turns.add_advantages(advantages, None if parts is None else parts.flatten(1, 2), real)

    def flush(self, targets: Targets) -> dict[str, float]:
        """The figures by name, and an empty window. Figures that TRL also logs are NaN where they are undefined."""
        if not self._samples:
            return {}
        rewards, totals, lengths, truncated = (torch.cat(column) for column in zip(*self._samples, strict=True))
        figures = (
            self._reward_figures(rewards, totals, targets) | _length_figures(lengths, truncated) | self._attribution()
        )
        self._samples, self._explanations, self._weights = [], [], []
        self._turns, self._unpadded = Tally(), Tally()
        return figures

    def _reward_figures(self, rewards: Tensor, totals: Tensor, targets: Targets) -> dict[str, float]:
        figures: dict[str, float] = {}
        figures["reward"], figures["reward_std"] = _mean_and_std(totals)
        for name, column in zip(self._names, rewards.T, strict=True):
            figures[f"rewards/{name}/mean"], figures[f"rewards/{name}/std"] = _mean_and_std(column)
            if name in targets:
                judged = _judged(targets[name], torch.reshape(column, (-1, self._group_size)))
                figures |= {f"targets/{name}/{key}": each for key, each in judged.items()}
        return figures

    def _attribution(self) -> dict[str, float]:
        width = max(each.advantages.size(1) for each in self._explanations)  # Recorded groups are of any size.
        diagnosis = diagnose(concatenate([_widened(each, width) for each in self._explanations]))
        diagnosis = replace(diagnosis, missing=self._unpadded.figures()["missing"], **self._turns.figures())
        per_reward = {"weight": torch.stack(self._weights).mean(0)} | {k: getattr(diagnosis, k) for k in _PER_REWARD}
        if self._group_size == 1:  # Every reward is constant in a group of one.
            del per_reward["constant"]
        figures = {"frac_reward_zero_std": diagnosis.no_signal.item()}
        for figure, values in per_reward.items():
            if values is not None:
                figures |= {f"rewards/{n}/{figure}": v for n, v in zip(self._names, values.tolist(), strict=True)}
        for (i, first), (j, second) in combinations(enumerate(self._names), 2):
            figures[f"rewards/{first}/correlation/{second}"] = diagnosis.correlation[i, j].item()
        return {name: value for name, value in figures.items() if not math.isnan(value)}


def _widened(explained: Explanation, width: int) -> Explanation:
    more, parts = (0, width - explained.advantages.size(1)), explained.contributions
    return replace(
        explained,
        rewards=pad(explained.rewards, (0, 0, *more), value=math.nan),
        advantages=pad(explained.advantages, more),
        contributions=None if parts is None else pad(parts, (0, 0, *more)),
    )


def _mean_and_std(values: Tensor) -> tuple[float, float]:
    values = values[~values.isnan()]
    return values.mean().item(), values.std().item() if len(values) > 1 else math.nan


def _judged(target: Target, groups: Tensor) -> dict[str, float]:
    if not len(present := groups[~groups.isnan()]):
        return {}
    binary = bool(((present == 0) | (present == 1)).all())
    figure = estimate(groups.numpy(), share=binary)
    figure = figure if binary else within(figure, present.min().item(), present.max().item())
    judged = target.judge(figure)
    return {key: float(value) for key in ("low", "high", "met") if isinstance(value := judged[key], float | bool)}


def _length_figures(lengths: Tensor, truncated: Tensor) -> dict[str, float]:
    figures = {"completions/clipped_ratio": truncated.double().mean().item()}
    terminated = lengths.new_zeros(1) if truncated.all() else lengths[~truncated]
    for label, values in (("length", lengths), ("terminated_length", terminated)):
        for statistic, value in (("mean", values.mean()), ("min", values.min()), ("max", values.max())):
            figures[f"completions/{statistic}_{label}"] = value.item()
    return figures
