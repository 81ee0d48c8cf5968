"""A reward that exists only as a column of recorded rollouts."""

from collections.abc import Sized
from functools import partial
from typing import Any

from ..validation import Text, checked
from .base import Reward, make_reward
from .values import Scores

# With recorded rollouts, rewards get under this name a function for each completion, from a column to its score.
STORED_SCORES = "stored_scores"


@checked
def stored(column: Text) -> Reward:
    """The scores in `column` of `recorded_rollouts`, and `None` for any new completion, such as a held-out one."""
    return make_reward(column, partial(_look_up, column), stored=column)


def _look_up(column: str, /, completions: Sized, **batch: Any) -> Scores:
    return [score(column) for score in batch[STORED_SCORES]] if STORED_SCORES in batch else [None] * len(completions)
