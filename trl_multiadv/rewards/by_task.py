"""Keep a reward to the rows of some tasks of a mixture."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from ..names import suggest
from .base import Reward, make_reward, ranks
from .once_per_batch import Memo, memo_of

Tasks = frozenset[str]


@dataclass(frozen=True)
class TaskRewards:
    """The column with each row's task, and the rewards that each task names."""

    column: str
    named: Mapping[str, Sequence[str]]

    def resolve(self, rewards: Collection[str], gates: Mapping[str, str]) -> dict[str, Tasks]:
        """Each reward's tasks. One that none names applies to all, or to those of its gate."""
        for task, names in self.named.items():
            for name in names:
                if name not in rewards:
                    raise ValueError(f"Task {task!r} names {name!r}, which is not a reward. {suggest(name, rewards)}")
        own = {name: frozenset(task for task, names in self.named.items() if name in names) for name in rewards}
        tasks = {name: own[name] or frozenset(self.named) for name in rewards}
        for name, gate in [*gates.items()] * len(gates):  # A gate may itself be gated.
            tasks[name] &= tasks.get(gate, tasks[name])
            if ungated := own[name] - tasks[name]:
                raise ValueError(f"Task {min(ungated)!r} names the reward {name!r}, so it needs its gate {gate!r} too.")
        if idle := [task for task in self.named if not any(task in each for each in tasks.values())]:
            raise ValueError(f"No reward applies to task {idle[0]!r}. Name its own, as in `rewards: [{min(rewards)}]`.")
        return tasks


def for_tasks(reward: Reward, column: str, tasks: Tasks, *, whole_batch: bool = False) -> Reward:
    """`reward` on the rows of `tasks`, and `None` on the others, which it sees only with `whole_batch`."""
    rows = _Rows(memo_of(reward), column, tasks, whole_batch, ranks(reward))
    score = rows.score_async if rows.memo.is_async else rows.score
    kept = make_reward(reward.__name__, score, [*reward.columns, column], reward.max_tokens, reads_text=False)
    kept.per_turn, kept.judge = reward.per_turn, reward.judge
    return kept


class _Rows:
    def __init__(self, memo: Memo, column: str, tasks: Tasks, whole_batch: bool, gathers: bool) -> None:
        self.memo, self._column, self._tasks, self._whole_batch = memo, column, tasks, whole_batch
        self._gathers = gathers  # The other ranks wait for this one, even if it has no rows.
        self._logged: set[str] = set()

    def score(self, /, **batch: Any) -> Any:
        own = self._own(batch)
        return self._result(batch, self.memo.call(own) if own else [])

    async def score_async(self, /, **batch: Any) -> Any:
        own = self._own(batch)
        return self._result(batch, await self.memo.call_async(own) if own else [])

    def _own(self, batch: dict[str, Any]) -> dict[str, Any] | None:
        """What to call the reward with, or None if no row is its own."""
        log, mine = batch.get("log_extra"), self._mine(batch)
        if not any(mine) and not self._gathers:
            for name in self._logged if log else ():  # Or TRL's table would show an earlier batch's values.
                batch["log_extra"](name, [None] * len(mine))
            return None
        if self._whole_batch:
            return batch
        lists = _selector(self._column, self._tasks).call(batch)
        return batch | lists | ({"log_extra": partial(self._log, log, mine)} if log else {})

    def _result(self, batch: dict[str, Any], values: object) -> object:
        mine = self._mine(batch)
        if not isinstance(values, list):
            return values  # The trainer says what is wrong with it.
        if self._whole_batch and values:
            values = [value for value, keep in zip(values, mine, strict=True) if keep]
        return _spread(values, mine)

    def _mine(self, batch: dict[str, Any]) -> list[bool]:
        return [task in self._tasks for task in batch[self._column]]

    def _log(self, log: Callable[..., None], mine: list[bool], column: str, values: Sequence[object]) -> None:
        self._logged.add(column)
        log(column, _spread(values, mine))


@cache
def _selector(column: str, tasks: Tasks) -> Memo:
    """Rewards that share work know a batch by its lists, so all with the same tasks must get the same ones."""
    return Memo(partial(_select, column, tasks))


def _select(column: str, tasks: Tasks, /, **batch: Any) -> dict[str, list[object]]:
    rows, count = [row for row, task in enumerate(batch[column]) if task in tasks], len(batch[column])
    lists = {key: values for key, values in batch.items() if isinstance(values, list | tuple) and len(values) == count}
    return {key: [values[row] for row in rows] for key, values in lists.items()}


def _spread(values: Sequence[object], mine: list[bool]) -> list[object]:
    if len(values) != sum(mine):
        raise ValueError(f"It gave {len(values)} values for the {sum(mine)} completions of its tasks.")
    remaining = iter(values)
    return [next(remaining) if keep else None for keep in mine]
