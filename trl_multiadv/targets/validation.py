"""Whether validation prompts show that a model meets its targets."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ..intervals import count, estimate
from .bounds import Target, Targets

# 95%, for the difference between these prompts and as many new ones. That is 2.33 standard errors.
LEVEL = 0.99
ERRORS = float(ndtri(LEVEL))


class Figure(NamedTuple):
    mean: float
    low: float
    high: float
    spread: float  # Of single completions.


class Validation(NamedTuple):
    """It holds no bounds, so one verdict serves for any."""

    figures: dict[str, Figure]  # A reward that fewer than two prompts have is left out.
    score: float  # The weighted sum of the rewards that have no target.
    spread: float  # Of that sum.

    @classmethod
    def of(cls, values: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> Self:
        """`values` are [prompts, generations], with NaN for missing."""
        figures = {}
        for name, table in values.items():
            found = estimate(table, share=is_binary(table), level=LEVEL)
            if found["mean"] is not None and found["low"] is not None and found["high"] is not None:
                figures[name] = Figure(found["mean"], found["low"], found["high"], float(np.nanstd(table)))
        terms = [(weight, figures[name]) for name, weight in weights.items() if name in figures]
        spread = math.hypot(*(weight * figure.spread for weight, figure in terms))
        return cls(figures, sum(weight * figure.mean for weight, figure in terms), spread)

    def misses(self, targets: Targets) -> dict[str, tuple[str, float]]:
        """For each target that is not shown to be met: the sign of the weight that mends it, and by how much."""
        found = {}
        for name, target in targets.items():
            if (figure := self.figures.get(name)) is None:
                found[name] = "+", 0.0
            elif max(target.gap(figure.low), target.gap(figure.high)) > 0:
                found[name] = max(_shortfalls(target, figure).items(), key=lambda each: each[1])
        return found

    def distance(self, targets: Targets) -> float:
        """The worst target's shortfall with its margin, in that reward's standard deviations. It is negative if met."""
        known = [(target, self.figures[name]) for name, target in targets.items() if name in self.figures]
        distances = [
            shortfall / (math.hypot(figure.spread, shortfall) or 1)
            for target, figure in known
            for shortfall in _shortfalls(target, figure).values()
        ]
        return max(distances, default=0.0)


def _shortfalls(target: Target, figure: Figure) -> dict[str, float]:
    return {side: target.shortfalls(figure.low if side == "+" else figure.high)[side] for side in target.shortfalls(0)}


def is_binary(values: np.ndarray) -> bool:
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def check_size(name: str, target: Target, values: np.ndarray) -> str | None:
    """Refuse validation prompts on which even a flawless model would fail. Returns a warning if a band is narrow.

    `values` are the starting model's.
    """
    total, prompts = len(values), count(values)
    about = f"ensure_targets cannot show that {name!r} is {target}"
    if prompts < 2:
        raise ValueError(f"{about}: it has a value for {prompts} of the {total} validation prompts.")
    rate = max(target.at_least or 0, 0 if target.at_most is None else 1 - target.at_most)
    if is_binary(values) and 0 < rate <= 1:
        if rate == 1:
            raise ValueError(f"{about}: no sample proves that it never fails. Leave some room, such as 1 in 100.")

        def shown(size: int) -> bool:
            return (estimate(np.ones(size), share=True, level=LEVEL)["low"] or 0) >= rate

        if not shown(prompts):
            least = max(math.floor(ERRORS**2 * rate / (1 - rate)), prompts)
            needed = next(size for size in range(least, least + 100) if size > 10**6 or shown(size))
            raise ValueError(
                f"{about} with {total} validation prompts, even if no completion fails. That takes at least "
                f"{math.ceil(needed * total / prompts)}. Raise validation_size, or loosen the bound."
            )
    figure = Validation.of({name: values}, {}).figures[name]
    if figure.high - figure.low <= target.width:
        return None
    needed_here = f"about {math.ceil(total * ((figure.high - figure.low) / target.width) ** 2)}" if target.width else ""
    return (
        f"The band of {name!r} ({target}) is narrower than the noise of {total} validation prompts. Unless training "
        f"steadies the reward, showing that it is met takes {needed_here or 'a wider band, whatever the number of'} "
        "prompts."
    )
