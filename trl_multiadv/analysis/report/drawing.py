"""The geometry of a line chart, which the page's template turns into SVG."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

LEFT, RIGHT, TOP, BOTTOM = 46, 346, 10, 160
MOST_POINTS = 150


class Line(NamedTuple):
    label: str
    colour: int
    steps: np.ndarray
    values: np.ndarray


class Point(NamedTuple):
    """A held-out mean, with its interval where there is one."""

    step: float
    mean: float
    low: float | None = None
    high: float | None = None


@dataclass
class Chart:
    title: str
    last_step: int
    lines: list[Line]
    points: list[Point] = field(default_factory=list)
    bounds: list[float] = field(default_factory=list)
    percent: bool = False

    def __post_init__(self) -> None:
        shown = [value for line in self.lines for value in line.values] + self.bounds
        shown += [value for point in self.points for value in point[1:] if value is not None]
        self.y_ticks = ticks(*((0, 1) if self.percent or not shown else (min(shown), max(shown))))
        self.x_ticks = [step for step in ticks(0, max(self.last_step, 4)) if step <= self.last_step]

    def x(self, step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / max(self.last_step, 1), 1)

    def y(self, value: float) -> float:
        low, high = self.y_ticks[0], self.y_ticks[-1]
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low), 1)

    def path(self, line: Line) -> str:
        """A lone point is repeated, so that the line's round ends show it as a dot."""
        points = [f"{self.x(step)},{self.y(value)}" for step, value in zip(line.steps, line.values, strict=True)]
        return " ".join(points * 2 if len(points) == 1 else points)


def ticks(low: float, high: float) -> list[float]:
    """About five round numbers that enclose a range."""
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=1e-12):
        low, high = min(low, 0), max(high, 0 if low < 0 else 1)
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power * 5 >= (high - low) * (1 - 1e-6))
    return [index * gap for index in range(math.floor(low / gap + 1e-6), math.ceil(high / gap - 1e-6) + 1)]


def steps_per_point(last_step: int) -> int:
    return max(math.ceil(last_step / MOST_POINTS), 1)


def averaged(sums: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """From rows of steps, sums and counts, the mean step and value in each stretch of `width` steps that has any."""
    steps, totals, counts = sums[:, (sums[2] > 0) & np.isfinite(sums[1])]
    stretch = ((steps - 1).clip(min=0) // width).astype(int)
    weight, step, total = (np.bincount(stretch, each) for each in (counts, steps * counts, totals))
    return step[weight > 0] / weight[weight > 0], total[weight > 0] / weight[weight > 0]
