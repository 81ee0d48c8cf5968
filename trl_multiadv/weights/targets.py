"""Targets on rewards' means. A target's weight is a Lagrange multiplier, set by a PI controller (arXiv 2007.03964)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ..estimators.registry import Estimator
from ..estimators.stats import BATCH, GROUP, Moments
from ..targets import ROUNDING, Target

# The gains act on an error in standard deviations, and give a multiple of the other rewards' total weight.
PROPORTIONAL_GAIN = 3.0
INTEGRAL_GAIN = 0.1
LARGEST_INTEGRATED = 0.25  # Integrating all of a large error would store up an overshoot.
LARGEST_MULTIPLIER = 10.0
MEMORY = 10  # The running figures cover about this many batches.
MARGIN = 1.0  # Aiming at the bound itself would miss it in half of all runs. This many standard errors are added.


@dataclass
class Multiplier:
    """What the controller knows of one target. The mappings have an entry for each bound."""

    scale: dict[str, float] = field(default_factory=dict)
    integral: dict[str, float] = field(default_factory=dict)
    value: float = 0.0  # Signed: positive pushes the reward up.
    recent: list[float] = field(default_factory=list)  # The last batches' values.

    def update(self, target: Target, values: Tensor) -> None:
        mean, variance = values.mean().item(), values.var(correction=0).item()
        margin = min(MARGIN * math.sqrt(variance / (MEMORY * len(values))), target.width / 2)
        self.value = 0.0
        for side, shortfall in target.shortfalls(mean).items():
            error = shortfall + margin - ROUNDING * abs(mean)
            scale = self.scale[side] = running(self.scale.get(side), math.sqrt(variance + error**2))
            error = error / scale if scale else 0.0
            integral = self.integral.get(side, 0.0)
            integral += INTEGRAL_GAIN * max(integral, 1.0) * min(max(error, -LARGEST_INTEGRATED), LARGEST_INTEGRATED)
            integral = self.integral[side] = _clip(integral)
            self.value += _clip(integral + PROPORTIONAL_GAIN * error) * (1 if side == "+" else -1)
        self.recent = [*self.recent, self.value][-MEMORY:]


class TargetWeights:
    def __init__(self, targets: Mapping[int, Target], names: Sequence[str], estimator: Estimator) -> None:
        self._targets, self._names, self._estimator = targets, names, estimator
        self.multipliers: dict[str, Multiplier] = {}
        self._spreads: dict[str, float] = {}
        self.load_state_dict({})

    def weights(self, base: Tensor, step: int) -> Tensor:
        return self._scaled(base, {name: each.value for name, each in self.multipliers.items()})

    def prices(self, base: Tensor) -> dict[str, float]:
        """Each target's final weight, as a mean over the last batches, since one batch's is mostly noise."""
        weights = self._scaled(base, {name: fmean(each.recent or [0]) for name, each in self.multipliers.items()})
        return {self._names[column]: weights[column].item() for column in self._targets}

    def observe(self, rounds: list[Tensor]) -> None:
        if not self._targets:
            return
        rewards = torch.cat(rounds).double()
        group = Moments(rewards, BATCH if self._estimator.method.groupless else GROUP, ddof=1)
        # Only groups in which a reward varies count, so that its unit does not vanish as the model masters it.
        for name, spread in zip(self._names, (group.std.sum((0, 1)) / group.varies.sum((0, 1))).tolist(), strict=True):
            if not math.isnan(spread):
                self._spreads[name] = running(self._spreads.get(name), spread)
        for column, target in self._targets.items():
            if len(values := rewards[..., column][~rewards[..., column].isnan()]):
                self.multipliers[self._names[column]].update(target, values)

    def state_dict(self) -> dict[str, Any]:
        return {
            "spreads": self._spreads,
            "multipliers": {name: asdict(each) for name, each in self.multipliers.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved: dict[str, dict[str, Any]] = state.get("multipliers", {})
        names = [self._names[column] for column in self._targets]
        self.multipliers = {name: Multiplier(**saved.get(name, {})) for name in names}
        self._spreads = state.get("spreads", {})

    def _scaled(self, base: Tensor, multipliers: Mapping[str, float]) -> Tensor:
        weights = base.clone()
        weights[list(self._targets)] = 0
        others = sum(abs(weight) * self._unit(column) for column, weight in enumerate(weights.tolist())) or 1.0
        for column in self._targets:
            if unit := self._unit(column):
                weights[column] = multipliers[self._names[column]] * others / unit
        return weights

    def _unit(self, column: int) -> float:
        """The size of a reward's term in the advantage at weight 1, or 0 while nothing is known of it."""
        if self._estimator.method.standardises and self._estimator.scale(column) != "none":
            return 1.0
        name = self._names[column]
        scales = self.multipliers[name].scale.values() if name in self.multipliers else ()
        return self._spreads.get(name) or min(scales, default=0.0)


def running(average: float | None, value: float) -> float:
    return value if average is None else average + (value - average) / MEMORY


def _clip(multiplier: float) -> float:
    return min(max(multiplier, 0.0), LARGEST_MULTIPLIER)
