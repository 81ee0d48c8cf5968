"""What a reward gives a completion: a number, None where it does not apply, or `UNSCORED`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

Scores = list[float | None]


class Unscored(float):
    """The reward applies, but its score could not be had. Stock TRL is given None in its place."""


UNSCORED = Unscored("nan")


class NoAnswer(float):
    """A judge's 0 for reasoning that never ends. Where less is better, it becomes 1."""


class GateFailed(float):
    """0, or the worst score among the completions if that is worse."""


class TurnSum(float):
    """A completion's sum, which is all that stock TRL sees. Our trainer reads `turns`, with NaN for missing."""

    turns: tuple[float, ...]

    def __new__(cls, turns: Iterable[float]) -> Self:
        turns = tuple(turns)
        total = super().__new__(cls, math.fsum(value for value in turns if not math.isnan(value)))
        total.turns = turns
        return total

    def __getnewargs__(self) -> tuple[Any]:
        return (self.turns,)


def as_score(value: Any) -> float | None:
    """Raises TypeError for anything but a number or None."""
    if value is None or isinstance(value, TurnSum | Unscored | NoAnswer | GateFailed):
        return value
    return None if math.isnan(value) else float(value)  # Unlike `float`, `isnan` refuses text.


def as_turn_sum(values: Any) -> float | None:
    """Raises TypeError for anything but None, or a finite number or None for each turn."""
    if values is None or isinstance(values, TurnSum):
        return values
    turns = [math.nan if value is None else value for value in values]
    if isinstance(values, str | bytes | Mapping | set) or any(map(math.isinf, turns)):
        raise TypeError
    return None if all(map(math.isnan, turns)) else TurnSum(map(float, turns))
