"""What the reader of every layout yields."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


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


@dataclass
class Reader:
    """
    Attributes:
        rewards: given the names of the columns of numbers, those that are rewards unless the user says otherwise.
        guesses: whether that choice is a guess.
        question_column: the prompts' column, if it holds bare questions and not what a model was sent.
        notes: what was left out.
    """

    files: Sequence[Path]
    parts: Iterator[Part]
    rewards: Callable[[list[str]], list[str]] = list
    guesses: bool = False
    question_column: str | None = None
    notes: list[str] = field(default_factory=list)
