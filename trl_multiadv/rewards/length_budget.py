"""Rewards for staying within a number of tokens."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..validation import Count, Flag, Natural, checked
from .base import Reward, make_reward
from .values import Scores


@checked
def length_budget(
    max_tokens: Count, *, soft: Flag = False, free_tokens: Natural | None = None, penalty: Flag = False
) -> Reward:
    """1 for a completion of at most `max_tokens` tokens, else 0.

    Args:
        max_tokens: The budget, counted on `completion_ids`, which include the end-of-sequence token.
        soft: Fall linearly from 1 at `free_tokens` to 0 at `max_tokens`, instead of in one step.
        free_tokens: The length that costs nothing in the soft form; 0 by default.
        penalty: Subtract 1, so the range is -1 to 0. With `soft`, this is DAPO's overlong penalty (arXiv 2503.14476).
    """
    if free_tokens is not None and not soft:
        raise ValueError("free_tokens applies only to a soft budget. Set soft to true, or leave it out.")
    if free_tokens is not None and free_tokens >= max_tokens:
        raise ValueError(f"free_tokens ({free_tokens}) must be below max_tokens ({max_tokens}).")
    score = partial(_score, (free_tokens or 0) if soft else max_tokens, max_tokens, 0.0 if penalty else 1.0)
    return make_reward("length_budget", score, max_tokens=max_tokens, overlong=-float(penalty))


def _score(
    free: int, limit: int, best: float, /, completion_ids: Sequence[Sequence[int]] | None = None, **_: Any
) -> Scores:
    if completion_ids is None:
        raise ValueError("length_budget counts tokens, so it needs `completion_ids=`, which TRL passes.")
    return [best - min(max(len(ids) - free, 0) / max(limit - free, 1), 1.0) for ids in completion_ids]
