"""A completion's length as a reward."""

from collections.abc import Sequence

from .base import Reward, make_reward
from .values import Scores


def token_count() -> Reward:
    """The number of tokens, counted as `length_budget` counts them. It is for a target, or a negative weight."""
    return make_reward("token_count", _count, counts_tokens=True)


def _count(completion_ids: Sequence[Sequence[int]] | None = None, **_: object) -> Scores:
    if completion_ids is None:
        raise ValueError("token_count counts tokens, so it needs `completion_ids=`, which TRL passes.")
    return [float(len(ids)) for ids in completion_ids]
