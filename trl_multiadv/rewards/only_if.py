"""GDPO's conditioned reward (arXiv 2601.05242)."""

import asyncio
import math
from functools import partial
from typing import Any

from ..validation import Number, checked
from .base import Reward, Scores, make_reward
from .per_turn import TurnSum
from .sharing import Memo, RewardFunc, is_per_turn, memo_of, name_of


@checked
def only_if(reward: RewardFunc, gate: RewardFunc, threshold: Number = 1.0) -> Reward:
    """`reward` where `gate` is at least `threshold`, else 0; `None` where either of them is missing.

    A gate that is also one of the trainer's rewards is computed once per batch. The result is async if either is.
    """
    for role, func in (("reward", reward), ("gate", gate)):
        if hasattr(func, "state_dict"):
            raise ValueError(f"The {role} of only_if must be a reward function, not a {type(func).__name__}.")
    memos = memo_of(reward), memo_of(gate)
    score = _score_async if any(memo.is_async for memo in memos) else _score
    gated = make_reward(
        f"{name_of(reward)}_if_{name_of(gate)}",
        partial(score, memos, threshold),
        columns=[column for func in (reward, gate) if isinstance(func, Reward) for column in func.columns],
        max_tokens=reward.max_tokens if isinstance(reward, Reward) else None,
        reads_text=False,
    )
    gated.per_turn = is_per_turn(reward)
    return gated


def _score(memos: tuple[Memo, Memo], threshold: float, /, **batch: Any) -> Scores:
    return _gated(memos, [memo.call(batch) for memo in memos], threshold, len(batch["completions"]))


async def _score_async(memos: tuple[Memo, Memo], threshold: float, /, **batch: Any) -> Scores:
    results = await asyncio.gather(*(memo.call_async(batch) for memo in memos))
    return _gated(memos, results, threshold, len(batch["completions"]))


def _gated(memos: tuple[Memo, Memo], results: list[Any], threshold: float, count: int) -> Scores:
    for name, values in zip((name_of(memo.func) for memo in memos), results, strict=True):
        if not isinstance(values, list) or len(values) != count:
            got = f"{len(values)} values" if isinstance(values, list) else f"a {type(values).__name__}"
            raise ValueError(f"Reward {name!r} returned {got} for {count} completions. Return one for each.")
    return [
        None if any(x is None or math.isnan(x) for x in (value, gate)) else _kept(value) if gate >= threshold else 0.0
        for value, gate in zip(*results, strict=True)
    ]


def _kept(value: float) -> float:
    return value if isinstance(value, TurnSum) else float(value)
