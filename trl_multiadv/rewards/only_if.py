"""GDPO's conditioned reward (arXiv 2601.05242)."""

import math
from functools import partial
from typing import Any

from ..validation import Number, checked
from .base import Reward, Scores, derived_reward, judge_of, ranks
from .inspection import RewardFunc, is_per_turn, name_of
from .per_turn import TurnSum


@checked
def only_if(reward: RewardFunc, gate: RewardFunc, threshold: Number = 1.0) -> Reward:
    """`reward` where `gate` is at least `threshold`, else 0; `None` where either of them is missing.

    A gate that is also one of the trainer's rewards is computed once per batch. The result is async if either is.
    """
    for role, func in (("reward", reward), ("gate", gate)):
        if hasattr(func, "state_dict"):
            raise ValueError(f"The {role} of only_if must be a reward function, not a {type(func).__name__}.")
    if ranks(gate):
        raise ValueError(f"{name_of(gate)!r} cannot be a gate: a rank's score has no meaning outside its group.")
    names = name_of(reward), name_of(gate)
    gated = derived_reward("_if_".join(names), [reward, gate], partial(_gated, names, threshold))
    gated.max_tokens = reward.max_tokens if isinstance(reward, Reward) else None
    gated.per_turn = is_per_turn(reward)
    gated.gated, gated.judge = True, judge_of(reward)
    return gated


def _gated(names: tuple[str, str], threshold: float, count: int, *results: Any) -> Scores:
    for name, values in zip(names, results, strict=True):
        if not isinstance(values, list) or len(values) != count:
            got = f"{len(values)} values" if isinstance(values, list) else f"a {type(values).__name__}"
            raise ValueError(f"Reward {name!r} returned {got} for {count} completions. Return one for each.")
    return [
        None if any(x is None or math.isnan(x) for x in (value, gate)) else _kept(value) if gate >= threshold else 0.0
        for value, gate in zip(*results, strict=True)
    ]


def _kept(value: float) -> float:
    return value if isinstance(value, TurnSum) else float(value)
