"""An environment's `get_reward` as a reward function, so that a recipe's entry can treat it like any other."""

import asyncio
import inspect
from collections.abc import Sequence
from typing import Any

from .inspection import RewardFunc, is_async


def has_own_reward(kind: type | None) -> bool:
    return inspect.isfunction(getattr(kind, "get_reward", None))


def own_reward(kind: Any) -> RewardFunc:
    if kind is None:
        raise ValueError("The recipe has no `environment`.")
    if not has_own_reward(kind):
        raise ValueError(f"The environment {kind.__name__} has no method `get_reward`.")
    return _score_async if is_async(kind.get_reward) else _score


def _score(environments: Sequence[Any], **batch: object) -> list[Any]:
    return [each.get_reward() for each in environments]


async def _score_async(environments: Sequence[Any], **batch: object) -> list[Any]:
    return await asyncio.gather(*(each.get_reward() for each in environments))
