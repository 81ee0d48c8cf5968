"""What the reader of every layout yields."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

SEVERAL_TURNS = (
    "a completion must be text or one message. Of a conversation with tools, a dump's text does not say which tokens "
    "the model wrote."
)


class Part(NamedTuple):
    """Completions of one prompt. Parts with equal `batch` and `group` are one group, wherever they stand."""

    place: str
    batch: Hashable
    group: Hashable
    size: int
    scores: Mapping[str, Sequence[object]]  # Whatever may be a reward: a cell for each completion.
    prompt: object = None
    completions: Sequence[object] | None = None
    truncated: Sequence[bool | None] | None = None
    columns: Mapping[str, object] = {}  # For reward functions, and the same for all the part's completions.
    weights: Mapping[str, float] | None = None
    unfit: str | None = None  # Why its text cannot be trained on. Its scores can still be replayed.


@dataclass
class Reader:
    """
    Attributes:
        rewards: given the names of the columns of numbers, those that are rewards unless the user says otherwise.
        guesses: whether that choice is a guess.
        question_column: the prompts' column, if it holds bare questions and not what a model was sent.
        left_out: how many there were of each thing that is left out. It is complete once `parts` is used up.
        flattens: whether a conversation with tools is recorded as one text, like a single reply.
        is_own: whether it is our log, in which a tool's output is always a message of its own.
    """

    files: Sequence[Path]
    parts: Iterator[Part]
    rewards: Callable[[list[str]], list[str]] = list
    guesses: bool = False
    question_column: str | None = None
    left_out: Counter[str] = field(default_factory=Counter)
    flattens: bool = False
    is_own: bool = False

    @property
    def notes(self) -> list[str]:
        return [f"Left out {what}: {count}." for what, count in self.left_out.items() if count]
