"""What a factory returns: a named, picklable function with TRL's signature, which carries its record."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any, TypeVar

from ..names import suggest
from .columns import Column
from .inspection import TRL_ARGUMENTS, RewardFunc, is_async, name_of, required, without_partial
from .scorer import Keywords, Result, Scorer
from .spec import RewardSpec
from .text import Turns, with_opening
from .values import Scores, Unscored

T = TypeVar("T")


class Reward:
    """Stock TRL and users call it. Our trainer reads `spec`, and scores all rewards together."""

    def __init__(self, spec: RewardSpec) -> None:
        self.spec, self.__name__, self._scorer = spec, spec.name, Scorer([spec], shares=True)

    def __repr__(self) -> str:
        return f"<reward {self.__name__}>"

    def __call__(self, prompts: Any = None, completions: Any = None, **kwargs: Any) -> Any:
        return _plain(*self._scorer.score(self._batch(prompts, completions, kwargs)))

    def _batch(self, prompts: object, completions: object, others: Keywords) -> Keywords:
        completions = others.get("completion_ids") if completions is None else completions
        if isinstance(completions, str) or not hasattr(completions, "__len__"):
            raise ValueError(f"Reward {self.__name__!r} needs `completions=`, a list with one item per completion.")
        return {"prompts": prompts, "completions": completions, **others}


class _AsyncReward(Reward):
    async def __call__(self, prompts: Any = None, completions: Any = None, **kwargs: Any) -> Any:
        return _plain(*await self._scorer.score_async(self._batch(prompts, completions, kwargs)))


def as_function(spec: RewardSpec) -> Reward:
    return (_AsyncReward if any(is_async(each.func) for each in spec.with_gates()) else Reward)(spec)


def spec_of(func: RewardFunc) -> RewardSpec:
    """The record of one of our rewards, or a new one for a user's function."""
    if isinstance(func, Reward):
        return func.spec
    if isinstance(inner := inspect.unwrap(without_partial(func)), Reward):  # Within a user's partial or decorator.
        return RewardSpec(
            name_of(func), func, inner.spec.all_columns, per_turn=inner.spec.per_turn, judge=inner.spec.judge
        )
    needs = required(func)
    columns = tuple(key for key in needs if key not in TRL_ARGUMENTS)
    return RewardSpec(name_of(func), func, columns, reads_environments="environments" in needs)


def specs_of(functions: Sequence[RewardFunc | None], names: Sequence[str]) -> list[RewardSpec]:
    """A record for each name. Where the function is None or lacking, TRL scores that reward itself."""
    return [
        RewardSpec(name, list, scored_by_trl=True) if func is None else replace(spec_of(func), name=name)
        for func, name in zip_longest(functions, names)
    ]


def make_reward(name: str, score: RewardFunc, columns: Sequence[str] = (), **fields: Any) -> Reward:
    """A built-in reward. `fields` are further fields of its record."""
    columns = tuple(dict.fromkeys(columns))
    return Reward(RewardSpec(name, partial(_verify, name, score, columns), columns, **fields))


def column_reward(name: str, column: str, parse: Callable[[Any], T], score: Callable[[Turns, T], float]) -> Reward:
    """`score(completion, parse(cell))` for each row, or `None` where the cell of `column` is empty or bad."""
    return make_reward(name, partial(_score_rows, Column(name, column), parse, score), [column])


def _plain(result: Result) -> Scores:
    if result.error:
        raise result.error.__cause__ or result.error
    return [None if isinstance(value, Unscored) else value for value in result.values]


def _verify(name: str, score: RewardFunc, columns: Sequence[str], /, **batch: Any) -> object:
    prompts, completions = batch.get("prompts"), batch["completions"]
    for column in columns:
        if column not in batch:
            nearest = suggest(column, [key for key in batch if key not in TRL_ARGUMENTS])
            raise ValueError(f"Reward {name!r} needs the dataset column {column!r}. {nearest}".strip())
        if isinstance(cells := batch[column], str) or not hasattr(cells, "__len__") or len(cells) != len(completions):
            raise ValueError(
                f"Reward {name!r} needs one value of {column!r} for each of {len(completions)} completions, in a list."
            )
    has_text = completions is not batch.get("completion_ids")
    if has_text and isinstance(prompts, list | tuple) and len(prompts) == len(completions):
        completions = list(map(with_opening, prompts, completions))
    return score(**batch | {"prompts": prompts, "completions": completions})


def _score_rows(
    column: Column, parse: Callable[[Any], T], score: Callable[[Turns, T], float], /, **batch: Any
) -> Scores:
    rows = zip(batch["completions"], column.read(batch, parse), strict=True)
    return [None if expected is None else float(score(completion, expected)) for completion, expected in rows]
