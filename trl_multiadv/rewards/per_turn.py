"""A reward with one number for each assistant turn."""

from dataclasses import replace

from ..validation import checked
from .base import Reward, as_function, spec_of
from .inspection import RewardFunc


@checked
def per_turn(reward: RewardFunc) -> Reward:
    """Give each assistant turn its own advantage. `reward` returns, for each completion, a number for each turn.

    The result returns each completion's sum, which stock TRL trains on. It is async if `reward` is.
    """
    if hasattr(reward, "state_dict"):
        raise ValueError(f"per_turn takes a reward function, not a {type(reward).__name__}.")
    return as_function(replace(spec_of(reward), per_turn=True))
