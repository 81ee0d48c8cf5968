"""Whether validation prompts show that a model meets its targets."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from ..intervals import row_means
from .bounds import SIDES, SIGNS, Target, Targets

# 95%, for the difference between these prompts and as many new ones. That is 2.33 standard errors.
LEVEL = 0.99
_MOST_PROMPTS = 10**7


class Doubt(NamedTuple):
    """How far the true mean may lie below or above that of the prompts."""

    variance: float  # Of the prompts' means.
    reach: float  # From their mean to the worst that a prompt is known to give.

    def margin(self, prompts: int) -> float:
        """The shift that would be just significant if unseen prompts at the worst value caused it.

        For 0 and 1 this is Wilson's interval. It holds on any scale, and has a width even where no prompt has failed.
        """
        if self.reach <= 0:
            return 0.0
        k = stdtrit(prompts - 1, LEVEL) ** 2 / prompts
        skew = k * (self.reach - self.variance / self.reach)
        return float(skew + math.sqrt(skew**2 + 4 * (1 + k) * k * self.variance)) / (2 * (1 + k))

    @classmethod
    def of(cls, means: np.ndarray, side: str, known: Sequence[float] = ()) -> Self:
        values: np.ndarray = SIGNS[side] * means
        return cls(values.var(), values.mean() - min([values.min(), *(SIGNS[side] * each for each in known)]))


class Mean(NamedTuple):
    value: float
    prompts: int
    doubts: dict[str, Doubt]  # By side.
    spread: float  # Of single completions.
    outcomes: tuple[float, ...]  # Its values, if it has no more than two.

    def margin(self, side: str) -> float:
        return self.doubts[side].margin(self.prompts)

    def shortfalls(self, target: Target) -> dict[str, float]:
        """By side, how far the mean is from showing that it meets that bound."""
        ends = {side: self.value - SIGNS[side] * self.margin(side) for side in target.shortfalls(0)}
        return {side: Target.of({SIDES[side]: getattr(target, SIDES[side])}).gap(end) for side, end in ends.items()}

    def flawless(self, side: str) -> "Mean":
        """That of a model which always gets the better of two outcomes."""
        best = SIGNS[side] * max(SIGNS[side] * each for each in self.outcomes)
        reach = max(self.outcomes) - min(self.outcomes) or self.doubts[side].reach
        return self._replace(value=best, doubts=self.doubts | {side: Doubt(0.0, reach)})

    def prompts_needed(self, target: Target) -> int | None:
        """How many would show this mean to meet the target. None if no number would."""

        def shows(prompts: int) -> bool:
            return max(self._replace(prompts=prompts).shortfalls(target).values()) <= 0

        return bisect_left(range(_MOST_PROMPTS), True, lo=2, key=shows) if shows(_MOST_PROMPTS) else None


class Validation(NamedTuple):
    """It holds no bounds, so one serves for any."""

    means: dict[str, Mean]  # A reward that fewer than two prompts have is left out.
    score: float  # The weighted sum of the rewards that have no target.

    @classmethod
    def of(
        cls,
        values: Mapping[str, np.ndarray],
        weights: Mapping[str, float],
        known: Mapping[str, Sequence[float]] = {},
        baselines: Mapping[str, Mapping[str, np.ndarray]] = {},
    ) -> Self:
        """`values` are [prompts, generations], with NaN for missing. `known` has other means that a prompt has had.

        Where a bound comes from the starting model, `baselines` has by side what it is for each prompt.
        """
        found = {name: _mean(table, known.get(name, ()), baselines.get(name, {})) for name, table in values.items()}
        means = {name: mean for name, mean in found.items() if mean}
        return cls(means, sum(weight * means[name].value for name, weight in weights.items() if name in means))

    def misses(self, targets: Targets) -> dict[str, float]:
        """The targets that are not shown to be met, and by how much."""
        gaps = {
            name: max(self.means[name].shortfalls(targets[name]).values()) for name in self.means if name in targets
        }
        return {name: gaps.get(name, 0.0) for name in targets if gaps.get(name, 1.0) > 0}

    def distance(self, targets: Targets, like: "Validation") -> float:
        """The worst shortfall, in the standard deviations that `like` has. It is negative if all are met."""
        known = [name for name in targets if name in self.means and name in like.means]
        gaps = (max(self.means[n].shortfalls(targets[n]).values()) / (like.means[n].spread or 1) for n in known)
        return max(gaps, default=0.0)

    def too_small(self, name: str, target: Target) -> Mean | None:
        """A flawless model's mean, if even that would meet the target and not be shown to."""
        mean = self.means[name]
        best = [mean.flawless(side) for side in target.shortfalls(0) if mean.outcomes and math.isinf(target.width)]
        return next((e for e in best if target.gap(e.value) <= 0 < max(e.shortfalls(target).values())), None)


def default_tolerance(first: np.ndarray, second: np.ndarray) -> float:
    """From two samples of one model: twice the paired test's margin, so that an unchanged model passes 99 in 100."""
    changes = row_means(second) - row_means(first)
    changes = changes[~np.isnan(changes)]
    return 2 * max(Doubt.of(changes, side).margin(len(changes)) for side in SIDES) if len(changes) > 1 else 0.0


def _mean(table: np.ndarray, known: Sequence[float], baselines: Mapping[str, np.ndarray]) -> Mean | None:
    by_prompt = row_means(table)
    values: np.ndarray = table[~np.isnan(table)]
    if len(present := by_prompt[~np.isnan(by_prompt)]) < 2:
        return None
    mean, doubts = float(values.mean()), {}
    # What has never varied may yet fail, and a failure is taken to lose all of it, or 1.
    is_constant = np.ptp([*values, *known]) == 0
    for side, sign in SIGNS.items():
        changes = by_prompt - baselines[side] if side in baselines else np.zeros(0)
        if len(changes := changes[~np.isnan(changes)]) > 1:
            doubts[side] = Doubt.of(changes, side)
        else:
            doubts[side] = Doubt.of(present, side, [mean - sign * max(abs(mean), 1)] if is_constant else known)
    outcomes = tuple(np.unique(values).tolist())
    return Mean(
        mean, len(present), doubts, float(values.std()), outcomes if len(outcomes) <= 2 and not baselines else ()
    )
