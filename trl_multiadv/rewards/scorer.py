"""Score a batch from the rewards' records: each function once, on the rows of its tasks, and then the gates."""

import asyncio
import inspect
import math
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .inspection import is_async
from .spec import RewardSpec
from .values import UNSCORED, GateFailed, NoAnswer, Scores, Unscored, as_score, as_turn_sum

Keywords = Mapping[str, Any]
"""What TRL passes to a reward."""
Wait = Callable[[Coroutine[Any, Any, None]], object]

_REMEDY = "Return a list with one number, or None, per completion."
_TURNS_REMEDY = "Return, for each completion, None or a list with a finite number or None for each assistant turn."


class RewardError(ValueError, RuntimeError):
    """A reward function raised, or returned something that is not one finite number or None per completion."""


class Result(NamedTuple):
    """One reward's. After an error, all its values are None."""

    values: Scores
    error: RewardError | None
    seconds: float


@dataclass
class _Call:
    spec: RewardSpec
    batch: Keywords
    rows: list[int]
    result: object = ()
    error: Exception | None = None
    seconds: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.error = error
        self.seconds = time.perf_counter() - began


class Scorer:
    """`shares` is for a scorer of one reward among others, which are scored apart on the same batch."""

    def __init__(self, specs: Sequence[RewardSpec], task_column: str | None = None, shares: bool = False) -> None:
        self.specs, self._task_column, self._shares = specs, task_column, shares
        self._users: list[list[RewardSpec]] = []  # Of each function, which need not be hashable.
        for user in (each for spec in specs if not spec.scored_by_trl for each in spec.with_gates()):
            if known := [users for users in self._users if users[0].func == user.func]:
                known[0].append(user)
            else:
                self._users.append([user])
        self._logged: dict[str, set[str]] = defaultdict(set)

    def score(self, batch: Keywords, where: str = "", wait: Wait = asyncio.run) -> list[Result]:
        """Plain functions run in this thread, and then `wait` runs the async ones together. Errors name `where`."""
        calls = list(map(partial(self._prepare, batch), self._users))
        for call in (call for call in calls if not is_async(call.spec.func)):
            self._run(call)
        if pending := [call for call in calls if is_async(call.spec.func)]:
            wait(self._run_together(pending))
        return [self._result(spec, calls, batch, where) for spec in self.specs]

    async def score_async(self, batch: Keywords, where: str = "") -> list[Result]:
        """Each plain function gets a thread."""
        await self._run_together(calls := list(map(partial(self._prepare, batch), self._users)))
        return [self._result(spec, calls, batch, where) for spec in self.specs]

    def _prepare(self, batch: Keywords, users: list[RewardSpec]) -> _Call:
        count, spec = len(batch["completions"]), users[0]
        rows = sorted({row for each in users for row in self._rows(each, batch)})
        if len(rows) == count:
            return _Call(spec, batch, rows)
        lists = {key: each for key, each in batch.items() if isinstance(each, list | tuple) and len(each) == count}
        own: dict[str, object] = {key: [values[row] for row in rows] for key, values in lists.items()}
        if log := batch.get("log_extra"):

            def log_rows(column: str, values: Sequence[object]) -> None:
                self._logged[spec.name].add(column)
                log(column, _spread(dict(zip(rows, values, strict=True)), count))

            own["log_extra"] = log_rows
            for column in () if rows or spec.ranks else self._logged[spec.name]:
                log_rows(column, [])  # Or TRL's table would show an earlier batch's values.
        return _Call(spec, {**batch, **own}, rows)

    def _rows(self, spec: RewardSpec, batch: Keywords) -> Sequence[int]:
        if spec.tasks is None or self._task_column is None:
            return range(len(batch["completions"]))
        return [row for row, task in enumerate(batch[self._task_column]) if task in spec.tasks]

    def _run(self, call: _Call) -> None:
        with call.running():
            if call.rows or call.spec.ranks:  # The other ranks wait for a ranking, even where it has no rows.
                call.result = self._take(call, lambda: _listed(call.spec.func(**call.batch)))

    async def _run_together(self, calls: list[_Call]) -> None:
        async def compute(call: _Call) -> object:
            return _listed(await call.spec.func(**call.batch))

        async def run(call: _Call) -> None:
            if not is_async(call.spec.func):
                return await asyncio.to_thread(self._run, call)
            with call.running():
                if call.rows:
                    call.result = await self._take(call, lambda: asyncio.ensure_future(compute(call)))

        await asyncio.gather(*map(run, calls))

    def _take(self, call: _Call, compute: Callable[[], object]) -> Any:
        return call.spec.last_result.take(self, call.batch, compute) if self._shares else compute()

    def _result(self, spec: RewardSpec, calls: list[_Call], batch: Keywords, where: str) -> Result:
        nothing: Scores = [None] * len(batch["completions"])
        if spec.scored_by_trl:
            return Result(nothing, None, 0.0)
        call = next(call for call in calls if call.spec.func == spec.func)
        try:
            values = _values(spec, call, self._rows(spec, batch), len(nothing), where)
        except RewardError as error:
            return Result(nothing, error, call.seconds)
        values = [1.0 if isinstance(each, NoAnswer) and spec.sign < 0 else each for each in values]
        worst = spec.sign * min([0, *(spec.sign * each for each in values if each and not math.isnan(each))])
        for gate, threshold in spec.gates:
            if (found := self._result(gate, calls, batch, where)).error:
                return Result(nothing, found.error, call.seconds)
            values = [_gated(*pair, threshold, worst) for pair in zip(values, found.values, strict=True)]
        return Result(values, None, call.seconds)


def describe(error: Exception, where: str) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__}{where and ' in '}{where} ({frame.filename}, line {frame.lineno}): {error}"


def _values(spec: RewardSpec, call: _Call, rows: Sequence[int], count: int, where: str) -> Scores:
    """The reward's own scores on `rows`, and None on the other rows of the batch."""
    about, remedy = f"Reward {spec.name!r}", _TURNS_REMEDY if spec.per_turn else _REMEDY
    if not rows and not call.error:
        return [None] * count
    try:
        if call.error:
            raise call.error
        result = spec.pick(call.result, call.batch) if spec.pick else call.result
    except Exception as error:
        raise RewardError(f"{about} {describe(error, where)}") from error
    if not isinstance(result, list) or len(result) != len(call.rows):
        got = f"{len(result)} values for {len(call.rows)} completions" if isinstance(result, list) else None
        raise RewardError(f"{about} returned {got or type(result).__name__}{where and ' in '}{where}. {remedy}")
    given, scores = dict(zip(call.rows, result, strict=True)), {}
    for row in rows:
        try:
            scores[row] = (as_turn_sum if spec.per_turn else as_score)(given[row])
        except (TypeError, ValueError, OverflowError, RuntimeError):
            what = f"{given[row]!r:.80} for completion {row}{where and ' of '}{where}"
            raise RewardError(f"{about} returned {what}. {remedy}") from None
    return _spread(scores, count)


def _gated(value: float | None, gate: float | None, threshold: float, worst: float) -> float | None:
    if value is None or gate is None:
        return None
    if isinstance(value, Unscored) or isinstance(gate, Unscored):
        return UNSCORED
    return value if gate >= threshold else GateFailed(worst)


def _spread(by_row: Mapping[int, Any], count: int) -> list[Any]:
    return [by_row.get(row) for row in range(count)]


def _listed(result: Any) -> object:
    """Anything that is no sequence stays as it is, for `pick` to read or an error to name."""
    if hasattr(result, "tolist"):
        return result.tolist()
    is_sequence = isinstance(result, Sequence | map) and not isinstance(result, str | bytes)
    return list(result) if is_sequence or inspect.isgenerator(result) else result
