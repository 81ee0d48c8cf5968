"""Several rewards from one call of a grader."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

from ..names import suggest
from ..validation import Text, checked
from .base import Reward, Scores, derived_reward, make_reward
from .inspection import RewardFunc, is_async, name_of

_PATIENCE = 20  # Steps. A score may apply to few rows, so one batch without it proves nothing.
_REMEDY = "Return a dict of scores, or None, for each completion; or one dict with a list for each score."

Grades = list[Mapping[object, Any] | None]


@checked
def split_scores(grade: RewardFunc, names: list[Text]) -> tuple[Reward, ...]:
    """A reward for each of `names`, which together call `grade` once per batch. They are async if it is.

    `grade` takes TRL's keywords, and returns a dict for each completion, or a dict of lists. A key that a completion
    lacks gives `None`; one that never appears is an error.
    """
    if hasattr(grade, "state_dict"):
        raise ValueError(f"split_scores takes a function, not a {type(grade).__name__}.")
    if not names or max(Counter(names).values()) > 1:
        raise ValueError(f"names must list each score once, as in ['helpful', 'safe'], not {names!r}.")
    return tuple(map(Grader(grade).reward, names))


class Grader:
    """`grades` gives a mapping, or None, for each completion. Each reward reads one key of them."""

    def __init__(self, grade: RewardFunc) -> None:
        self._label, self._is_async = name_of(grade), is_async(grade)
        self.grades = derived_reward(self._label, [grade], partial(_by_completion, self._label))
        self.names: list[str] = []
        self._seen: set[object] = set()
        self._saw_the_start = False

    def reward(self, name: str) -> Reward:
        self.names.append(name)
        score = partial(self._score_async if self._is_async else self._score, name)
        return make_reward(name, score, self.grades.columns, reads_text=False)

    def _score(self, name: str, /, **batch: Any) -> Scores:
        return self._column(name, self.grades(**batch), batch.get("trainer_state"))

    async def _score_async(self, name: str, /, **batch: Any) -> Scores:
        return self._column(name, await self.grades(**batch), batch.get("trainer_state"))

    def _column(self, name: str, grades: Grades, state: Any) -> Scores:
        present = [grade for grade in grades if grade]
        self._seen.update(*present)
        self._saw_the_start |= state is not None and state.global_step == 0
        if present and name not in self._seen and (state is None or self._has_spare(present) or self._is_late(state)):
            raise ValueError(
                f"{self._label} has never returned the score {name!r}. {suggest(name, sorted(map(str, self._seen)))} "
                f"If it applies only to other rows, return {name!r}: None for these."
            )
        return [grade.get(name) if grade else None for grade in grades]

    def _has_spare(self, grades: Sequence[Mapping[object, Any]]) -> bool:
        """A number that no reward reads is most likely the missing score, under another name."""
        return any(key not in self.names and isinstance(value, Real) for each in grades for key, value in each.items())

    def _is_late(self, state: Any) -> bool:
        """A resumed run may have seen the score before its checkpoint. Outside training, `max_steps` is 0."""
        return self._saw_the_start and 0 < min(state.max_steps, _PATIENCE) <= state.global_step + 1


def _by_completion(label: str, count: int, result: object) -> Grades:
    if isinstance(result, Mapping):
        columns = {key: values.tolist() if hasattr(values, "tolist") else values for key, values in result.items()}
        for key, values in columns.items():
            if not isinstance(values, list | tuple | None) or (values is not None and len(values) != count):
                raise ValueError(f"{label} returned {key!r}: {values!r:.60} for {count} completions. {_REMEDY}")
        return [{key: values and values[row] for key, values in columns.items()} for row in range(count)]
    if not isinstance(result, list) or len(result) != count:
        got = f"{len(result)} values" if isinstance(result, list) else f"a {type(result).__name__}"
        raise ValueError(f"{label} returned {got} for {count} completions. {_REMEDY}")
    for row, grade in enumerate(result):
        if not isinstance(grade, Mapping | None):
            raise ValueError(f"{label} returned {grade!r:.60} for completion {row}. {_REMEDY}")
    return result
