"""A score that the other side of a conversation pays, turn by turn."""

from collections.abc import Sized
from difflib import get_close_matches
from typing import Any

from ..validation import Text, checked
from .base import Reward, make_reward

# Rewards get under this name, for each completion, the named scores of each of its turns.
TURN_SCORES = "turn_scores"
_BATCHES = 20


@checked
def conversation(score: Text = "reward") -> Reward:
    """What `step` gave under the name `score`, or 0 in a turn without it. A plain number has the name `reward`."""
    return make_reward(score, _Paid(score), per_turn=True, reads_conversation=True)


class _Paid:
    def __init__(self, name: str) -> None:
        self._name, self._seen, self._batches = name, set[str](), 0

    def __call__(self, /, completions: Sized, **batch: Any) -> list[list[float] | None]:
        """Until the name has appeared it is None, so that a misspelt one meets no bound."""
        paid: list[list[dict[str, float]]] = batch.get(TURN_SCORES, [])
        self._seen |= {name for turns in paid for turn in turns for name in turn}
        self._batches += bool(paid)
        if paid and self._name in self._seen:
            return [[turn.get(self._name, 0.0) for turn in turns] for turns in paid]
        if paid and (self._batches >= _BATCHES or get_close_matches(self._name, self._seen, cutoff=0.8)):
            given = ", ".join(sorted(self._seen)) or "none"
            raise ValueError(f"`step` has never given the score {self._name!r}, only: {given}. Give a rare one as 0.")
        return [None] * len(completions)
