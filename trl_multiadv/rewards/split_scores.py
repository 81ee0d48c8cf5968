"""Several rewards from one call of a grader."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from ..names import suggest
from ..validation import Text, checked
from .base import Reward, as_function, spec_of
from .inspection import RewardFunc
from .spec import RewardSpec
from .values import Scores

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
    return tuple(map(as_function, map(Grader(spec_of(grade)).score, names)))


class Grader:
    """A function with several scores. It remembers which it has seen, so that a misspelt one is an error."""

    def __init__(self, grade: RewardSpec) -> None:
        self._grade, self._label = grade, grade.name
        self.names: list[str] = []
        self._seen: set[object] = set()
        self._saw_the_start = False

    def score(self, name: str) -> RewardSpec:
        self.names.append(name)
        return replace(self._grade, name=name, pick=partial(self._pick, name))

    def _pick(self, name: str, result: object, batch: Mapping[str, Any]) -> Scores:
        grades, state = _by_completion(self._label, len(batch["completions"]), result), batch.get("trainer_state")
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
