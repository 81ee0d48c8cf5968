"""What a factory returns: a named, picklable callable with TRL's signature."""

import asyncio
import json
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ..names import suggest
from .inspection import RewardFunc, is_async, is_per_turn, required
from .once_per_batch import Memo, memo_of
from .text import Turns, with_opening

if TYPE_CHECKING:
    from .judges.judging import Judging

# What TRL passes to every reward, besides the dataset's columns.
TRL_ARGUMENTS = frozenset(
    {"prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric", "environments"}
)

Scores = list[float | None]
T = TypeVar("T")


def _opened(prompts: Sequence[Turns], completions: Sequence[Turns]) -> dict[str, Sequence[Turns]]:
    marked = list(map(with_opening, prompts, completions))
    return {} if all(map(operator.is_, marked, completions)) else {"completions": marked}


# Rewards that share work know a batch by its list of completions, so they must all get the same one.
_OPENED = Memo(_opened)


class Reward:
    """Checks that the columns it needs are there, then calls `score`, once per batch."""

    def __init__(
        self, name: str, score: RewardFunc, columns: Iterable[str], max_tokens: int | None, reads_text: bool
    ) -> None:
        self.__name__ = name
        self.columns = tuple(dict.fromkeys(columns))
        self.max_tokens = max_tokens
        self.per_turn = is_per_turn(score)
        self.stored = stored_in(score)
        self.gated: bool = getattr(score, "gated", False)  # It scores 0 where another reward is too low.
        self.judge: Judging | None = judge_of(score)
        self._memo = memo_of(score)
        self._reads_text = reads_text

    def __repr__(self) -> str:
        return f"<reward {self.__name__}>"

    def __call__(self, prompts: Any = None, completions: Any = None, **kwargs: Any) -> Any:
        return self._memo.call(self._checked(prompts, completions, kwargs))

    def _checked(self, prompts: Any, completions: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        has_text = completions is not None
        if completions is None:
            completions = kwargs.get("completion_ids")
        if isinstance(completions, str) or not hasattr(completions, "__len__"):
            raise ValueError(f"Reward {self.__name__!r} needs `completions=`, a list with one item per completion.")
        for column in self.columns:
            if column not in kwargs:
                nearest = suggest(column, [key for key in kwargs if key not in TRL_ARGUMENTS])
                raise ValueError(f"Reward {self.__name__!r} needs the dataset column {column!r}. {nearest}".strip())
            values = kwargs[column]
            if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != len(completions):
                raise ValueError(
                    f"Reward {self.__name__!r} needs one value of {column!r} for each of {len(completions)} "
                    "completions, in a list."
                )
        batch = {"prompts": prompts, "completions": completions}
        if self._reads_text and has_text and isinstance(prompts, list | tuple) and len(prompts) == len(completions):
            batch |= _OPENED.call(batch)
        return batch | kwargs


class AsyncReward(Reward):
    async def __call__(self, prompts: Any = None, completions: Any = None, **kwargs: Any) -> Any:
        return await self._memo.call_async(self._checked(prompts, completions, kwargs))


def make_reward(
    name: str, score: RewardFunc, columns: Sequence[str] = (), max_tokens: int | None = None, reads_text: bool = True
) -> Reward:
    """A reward that only hands the batch on to others sets `reads_text` to false, and gets it untouched."""
    return (AsyncReward if is_async(score) else Reward)(name, score, columns, max_tokens, reads_text)


def derived_reward(name: str, sources: Sequence[RewardFunc], combine: Callable[..., object]) -> Reward:
    """`combine(count, *results)`, from what `sources` give for a batch of `count`. It is async if any of them is."""
    memos = list(map(memo_of, sources))
    score = _derive_async if any(memo.is_async for memo in memos) else _derive
    columns = [column for source in sources if isinstance(source, Reward) for column in source.columns]
    reward = make_reward(name, partial(score, memos, combine), columns, reads_text=False)
    reward.stored = tuple(column for source in sources for column in stored_in(source))
    return reward


def columns_of(func: RewardFunc) -> tuple[str, ...]:
    """The dataset's columns that a reward cannot do without."""
    return (
        func.columns if isinstance(func, Reward) else tuple(key for key in required(func) if key not in TRL_ARGUMENTS)
    )


def judge_of(func: object) -> "Judging | None":
    """The judge whose verdicts a reward gives. A user's own reward may have another kind of `judge`."""
    from .judges.judging import Judging

    found = func if isinstance(func, Judging) else getattr(func, "judge", None)
    return found if isinstance(found, Judging) else None


def ranks(func: object) -> bool:
    """Whether a reward's scores mean something only within a group."""
    return (found := judge_of(func)) is not None and found.mode == "rank"


def stored_in(func: object) -> tuple[str, ...]:
    """The scores of recorded rollouts that a reward asks for by name."""
    return func.stored if isinstance(func, Reward) else ()


def _derive(memos: list[Memo], combine: Callable[..., T], /, **batch: Any) -> T:
    return combine(len(batch["completions"]), *(memo.call(batch) for memo in memos))


async def _derive_async(memos: list[Memo], combine: Callable[..., T], /, **batch: Any) -> T:
    return combine(len(batch["completions"]), *await asyncio.gather(*(memo.call_async(batch) for memo in memos)))


class WarnOnce:
    """One bad row must not end a long run, and a thousand must not flood its log."""

    def __init__(self) -> None:
        self._said = False

    def __call__(self, problem: str) -> None:
        if not self._said:
            self._said = True
            warnings.warn(f"{problem.rstrip('.')}. Such rows get no reward (None); this is said once.", stacklevel=2)


class Column:
    """Reads a dataset column's cells with `parse`. An empty cell is `None`; so is a bad one, with a warning."""

    def __init__(self, reward: str, name: str) -> None:
        self.reward, self.name, self._warn = reward, name, WarnOnce()

    def read(self, batch: dict[str, Any], parse: Callable[[Any], T]) -> list[T | None]:
        return [self.read_cell(cell, parse) for cell in batch[self.name]]

    def read_cell(self, cell: Any, parse: Callable[[Any], T]) -> T | None:
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            return None
        try:
            return parse(cell)
        except ValueError as error:
            self._warn(f"{self.reward} cannot use {str(cell)[:80]!r} in column {self.name!r}: {error}")
            return None


def column_reward(name: str, column: str, parse: Callable[[Any], T], score: Callable[[Turns, T], float]) -> Reward:
    """`score(completion, parse(cell))` for each row, or `None` where the cell of `column` is empty or bad."""
    return make_reward(name, partial(_score_rows, Column(name, column), parse, score), [column])


def _score_rows(
    column: Column, parse: Callable[[Any], T], score: Callable[[Turns, T], float], /, **batch: Any
) -> Scores:
    rows = zip(batch["completions"], column.read(batch, parse), strict=True)
    return [None if expected is None else float(score(completion, expected)) for completion, expected in rows]


def decoded(cell: Any) -> Any:
    """A cell that holds a list or an object, which a CSV file can only give as JSON text."""
    if not isinstance(cell, str):
        return cell
    try:
        return json.loads(cell)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error})") from error


def without_nulls(value: Any) -> Any:
    """A nested cell without the keys that a table pads its objects with."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value
