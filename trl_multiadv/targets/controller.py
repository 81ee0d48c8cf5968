"""Targets on rewards' means. A target's weight is a Lagrange multiplier, set by a PI controller (arXiv 2007.03964)."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean, median_low
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..estimators.registry import Estimator
from ..estimators.stats import BATCH, GROUP, Moments
from .bounds import ROUNDING, Target

# The gains act on an error in standard deviations, and give a multiple of the other rewards' total weight.
PROPORTIONAL_GAIN = 3.0
INTEGRAL_GAIN = 0.1
LARGEST_INTEGRATED = 0.25  # Integrating all of a large error would store up an overshoot.
LARGEST_MULTIPLIER = 10.0
MEMORY = 10  # The running figures cover about this many batches.
MARGIN = 1.0  # Aiming at the bound itself would miss it in half of all runs. This many standard errors are added.
NEAR = 0.5  # A smaller error is a weak push, so the integral speeds up for as long as the miss lasts.
HASTE, LONGEST_STREAK = 0.15, 8
FAR = 0.75  # This far inside a bound, the integral is out of date.


class Aim(NamedTuple):
    """How far inside its bounds training should end, so that validation prompts can show them to be met."""

    errors: float = 0.0  # In standard errors of a mean over `prompts` × `generations`.
    prompts: int = 1
    generations: int = 1
    measured: Mapping[str, Mapping[str, float]] = {}  # By reward and side. These take the place of that estimate.
    further: Mapping[str, float] = {}  # By reward, for the PI controller.

    def margins(self, name: str, target: Target, groups: Tensor, further: bool = False) -> dict[str, float]:
        """By side. `groups` is [prompts, generations], with NaN for missing. In a band, they stop at the middle."""
        values = groups[~groups.isnan()]
        spread = Moments(groups.unsqueeze(-1), GROUP, ddof=1).std[~groups.isnan().all(1)]
        variance = values.var(correction=0).item()
        within = min(spread.square().mean().item(), variance) if len(groups) > 1 else 0.0
        prompts = self.prompts * len(values) / groups.numel()
        error = math.sqrt((variance - within * (1 - 1 / self.generations)) / prompts)
        least, more = MARGIN * math.sqrt(variance / (MEMORY * len(values))), further * self.further.get(name, 0.0)
        own = self.measured.get(name, {})
        return {
            side: min(max(own.get(side, self.errors * error), least) + more, target.width / 2)
            for side in target.shortfalls(0)
        }


@dataclass
class Multiplier:
    """What the controller knows of one target. The mappings have an entry for each bound."""

    scales: dict[str, list[float]] = field(default_factory=dict)  # Those of the last batches.
    integral: dict[str, float] = field(default_factory=dict)
    streak: dict[str, int] = field(default_factory=dict)  # The near misses in a row.
    value: float = 0.0  # Signed: positive pushes the reward up.
    recent: list[float] = field(default_factory=list)  # The last batches' values.

    def update(self, target: Target, values: Tensor, margins: Mapping[str, float]) -> None:
        mean, spread = values.mean().item(), values.std(correction=0).item()
        value = 0.0
        for side, shortfall in target.shortfalls(mean).items():
            error = shortfall + margins[side] - ROUNDING * abs(mean)
            scales = self.scales[side] = _latest(self.scales.get(side, []), math.hypot(spread, error))
            error = error and error / (median_low(scales) or scales[-1])
            streak = self.streak[side] = min(self.streak.get(side, 0) + 1, LONGEST_STREAK) if 0 < error < NEAR else 0
            integral, step = self.integral.get(side, 0.0), min(max(error, -LARGEST_INTEGRATED), LARGEST_INTEGRATED)
            integral += INTEGRAL_GAIN * (1 + HASTE * streak) * max(integral, 1.0) * step
            integral = self.integral[side] = _clip(integral / 2 if error < -FAR else integral)
            value += _clip(integral + PROPORTIONAL_GAIN * error) * (1 if side == "+" else -1)
        self.set(value)

    def set(self, value: float) -> None:
        self.value, self.recent = value, _latest(self.recent, value)


class TargetWeights:
    def __init__(self, columns: Iterable[int], names: Sequence[str], estimator: Estimator) -> None:
        self._columns, self._names, self._estimator = list(columns), names, estimator
        self.multipliers: dict[str, Multiplier] = {}
        self._spreads: dict[str, list[float]] = {}
        self.load_state_dict({})

    def weights(self, base: Tensor) -> Tensor:
        return self._scaled(base, {name: each.value for name, each in self.multipliers.items()})

    @property
    def mix(self) -> Tensor:
        """Of length 1: the share of the rewards without a target, and then each target's."""
        ratios = torch.tensor([1.0, *(each.value for each in self.multipliers.values())], dtype=torch.float64)
        return ratios / ratios.norm()

    def prices(self, base: Tensor) -> dict[str, float]:
        """Each target's final weight, as a mean over the last batches, since one batch's is mostly noise."""
        weights = self._scaled(base, {name: fmean(each.recent or [0]) for name, each in self.multipliers.items()})
        return {self._names[column]: weights[column].item() for column in self._columns}

    def observe(self, rounds: list[Tensor], targets: Mapping[str, Target], aim: Aim | None = None) -> None:
        self.learn_units(rewards := torch.cat(rounds).double())
        for column in self._columns:
            if len(values := rewards[..., column][~rewards[..., column].isnan()]):
                name = self._names[column]
                margins = (aim or Aim()).margins(name, targets[name], rewards[..., column], further=True)
                self.multipliers[name].update(targets[name], values, margins)

    def learn_units(self, rewards: Tensor) -> None:
        """Only groups in which a reward varies count, so that its unit does not vanish as the model masters it."""
        group = Moments(rewards, BATCH if self._estimator.method.groupless else GROUP, ddof=1)
        for name, spread in zip(self._names, (group.std.sum((0, 1)) / group.varies.sum((0, 1))).tolist(), strict=True):
            if self._columns and not math.isnan(spread):
                self._spreads[name] = _latest(self._spreads.get(name, []), spread)

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent_spreads": self._spreads,
            "multipliers": {name: asdict(each) for name, each in self.multipliers.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved: dict[str, dict[str, Any]] = state.get("multipliers", {})
        names = [self._names[column] for column in self._columns]
        self.multipliers = {name: _restored(saved.get(name, {})) for name in names}
        averages: dict[str, float] = state.get("spreads", {})  # Older checkpoints hold one running mean.
        self._spreads = state.get("recent_spreads") or {name: [each] for name, each in averages.items()}

    def _scaled(self, base: Tensor, multipliers: Mapping[str, float]) -> Tensor:
        weights = base.clone()
        weights[self._columns] = 0
        others = sum(abs(weight) * self._unit(column) for column, weight in enumerate(weights.tolist())) or 1.0
        for column in self._columns:
            if unit := self._unit(column):
                weights[column] = multipliers[self._names[column]] * others / unit
        return weights

    def _unit(self, column: int) -> float:
        """The size of a reward's term in the advantage at weight 1, or 0 while nothing is known of it."""
        if self._estimator.method.standardises and self._estimator.scale(column) != "none":
            return 1.0
        name = self._names[column]
        scales = self.multipliers[name].scales.values() if name in self.multipliers else ()
        return median_low(self._spreads.get(name) or [min(map(median_low, scales), default=0.0)])


def _restored(state: dict[str, Any]) -> Multiplier:
    averages: dict[str, float] = state.get("scale", {})
    own = {key: value for key, value in state.items() if key != "scale"}
    return Multiplier(**{"scales": {side: [each] for side, each in averages.items()}, **own})


def _latest(values: list[float], value: float) -> list[float]:
    """Sizes are medians of these, which one outlier cannot move."""
    return [*values, value][-MEMORY:]


def _clip(multiplier: float) -> float:
    return min(max(multiplier, 0.0), LARGEST_MULTIPLIER)
