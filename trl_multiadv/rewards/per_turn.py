"""A reward with one number for each assistant turn."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

from ..validation import checked
from .base import Reward, Scores, derived_reward
from .inspection import RewardFunc, name_of

_REMEDY = "Return, for each completion, None or a list with a finite number or None for each assistant turn."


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


@checked
def per_turn(reward: RewardFunc) -> Reward:
    """Give each assistant turn its own advantage. `reward` returns, for each completion, a number for each turn.

    The result returns each completion's sum, which stock TRL trains on. It is async if `reward` is.
    """
    if hasattr(reward, "state_dict"):
        raise ValueError(f"per_turn takes a reward function, not a {type(reward).__name__}.")
    if isinstance(reward, Reward) and reward.per_turn:
        return reward
    summed = derived_reward(name_of(reward), [reward], partial(_sums, name_of(reward)))
    summed.per_turn = True
    return summed


def _sums(name: str, count: int, results: object) -> Scores:
    if not isinstance(results, list):
        raise ValueError(f"Per-turn reward {name!r} returned a {type(results).__name__}. {_REMEDY}")
    sums: Scores = []
    for row, result in enumerate(results):
        try:
            turns = _numbers(result)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(
                f"Per-turn reward {name!r} returned {result!r:.80} for completion {row}. {_REMEDY}"
            ) from None
        sums.append(None if all(map(math.isnan, turns)) else TurnSum(turns))
    return sums


def _numbers(result: Any) -> list[float]:
    if isinstance(result, str | bytes | Mapping | set):
        raise TypeError
    values = [] if result is None else [math.nan if value is None else value for value in result]
    if any(map(math.isinf, values)):  # Unlike `float`, this refuses text.
        raise ValueError
    return list(map(float, values))
