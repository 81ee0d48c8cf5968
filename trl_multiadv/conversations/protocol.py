"""Call `reset` and `step`, and check what they give."""

import asyncio
import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..concurrency import in_thread, wait_for
from ..credentials import masked
from ..rewards.inspection import is_async, without_partial
from ..rewards.scorer import describe

Factory = Callable[[], Any]
"""A class, or a function that makes an instance."""
PLAIN_SCORE = "reward"  # The name of a reward that is one number.


class Step(NamedTuple):
    text: str
    scores: dict[str, float]
    terminated: bool
    truncated: bool


def check_partner(factory: object, columns: Collection[str] | None = None) -> None:
    """A function is called once, to see what it makes."""
    if not callable(factory):
        raise ValueError(f"conversation must be a class with `reset` and `step`, not a {type(factory).__name__}.")
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise ValueError(f"conversation must be callable without arguments: {error}.") from None
    kind: Any = own if isinstance(own := without_partial(factory), type) else type(factory())
    for method, form in (("reset", "**row"), ("step", "reply")):
        if not callable(getattr(kind, method, None)):
            raise ValueError(f"conversation: {kind.__name__} needs a method `{method}(self, {form})`.")
    if columns is None:
        return
    seed = {"seed": 0} if _takes_seed(kind) else {}
    try:
        inspect.signature(kind.reset).bind(None, **dict.fromkeys(columns) | seed)
    except TypeError as error:
        raise ValueError(
            f"{kind.__name__}.reset is given each column by name ({', '.join(columns)}), and cannot take them: "
            f"{error}. Name those that it reads, and accept the rest as **kwargs."
        ) from None
    if missing := [name for name in getattr(factory, "columns", ()) if name not in columns]:
        raise ValueError(f"conversation: its prompt has {{{missing[0]}}}, and the data has no such column.")


def _takes_seed(kind: Any) -> bool:
    return "seed" in inspect.signature(kind.reset).parameters


class Partners:
    """One for each row of a batch. Any fault becomes a ValueError that names the class and the row."""

    def __init__(self, factory: Factory, rows: Sequence[Mapping[str, object]], seconds: float) -> None:
        self._factory, self._rows, self._seconds = factory, rows, seconds
        self._made: list[Any] = []

    def reset(self, seeds: Sequence[int]) -> list[str]:
        """Plain functions take turns, since many games seed Python's global generator here."""
        self._made = [self._factory() for _ in self._rows]

        async def one(at: int) -> str:
            seed = {"seed": seeds[at]} if _takes_seed(self._made[at]) else {}
            found = await self._call(at, "reset", **seed | dict(self._rows[at]))
            text = found[0] if isinstance(found, tuple) and len(found) == 2 else found
            if not isinstance(text, str | None):
                raise self._fault(at, "reset", f"returned {found!r:.80}, and not text, None or (text, info)")
            return text or ""

        async def every() -> list[str]:
            if is_async(self._made[0].reset):
                return await _all(map(one, range(len(seeds))))
            return [await one(at) for at in range(len(seeds))]

        return wait_for(every())

    def step(self, replies: Mapping[int, str]) -> list[Step]:
        """All at once, so that a slow one holds up no other."""

        async def one(at: int) -> Step:
            found = await self._call(at, "step", replies[at])
            with suppress(TypeError, ValueError):
                return _as_step(*found)
            form = "(text, reward, terminated, truncated, info), with a finite number or named ones as the reward"
            raise self._fault(at, "step", f"returned {found!r:.120}, and not {form}")

        return wait_for(_all(map(one, replies)))

    def close(self) -> None:
        with suppress(ValueError):  # It must not hide the error that ended the conversations.
            wait_for(_all(self._call(at, "close") for at, each in enumerate(self._made) if hasattr(each, "close")))

    async def _call(self, at: int, name: str, /, *args: object, **row: object) -> Any:
        method = getattr(self._made[at], name)
        try:
            async with asyncio.timeout(self._seconds) as limit:
                return await (method(*args, **row) if is_async(method) else in_thread(partial(method, *args, **row)))
        except Exception as error:
            what = f"took over max_step_seconds ({self._seconds:g})" if limit.expired() else describe(error, "")
            raise self._fault(at, name, what) from None

    def _fault(self, at: int, method: str, what: str) -> ValueError:
        row = {name: f"{value!r:.60}" for name, value in self._rows[at].items()}
        shown = ", ".join(f"{name}={value}" for name, value in row.items())
        return ValueError(masked(f"{type(self._made[at]).__name__}.{method} {what.rstrip('.')}. The row: {shown:.300}"))


async def _all(calls: Any) -> list[Any]:
    """The first fault is raised only once all have ended, so that none is closed while it runs."""
    found = await asyncio.gather(*calls, return_exceptions=True)
    if fault := next((each for each in found if isinstance(each, BaseException)), None):
        raise fault
    return found


def _as_step(text: object, reward: object, terminated: object, truncated: object, info: object) -> Step:
    named: Mapping[object, Any] = (
        reward if isinstance(reward, Mapping) else {} if reward is None else {PLAIN_SCORE: reward}
    )
    is_sound = isinstance(text, str | None) and {terminated, truncated} <= {True, False}
    if not is_sound or not all(map(math.isfinite, named.values())):
        raise ValueError
    return Step(
        str(text or ""), {str(name): float(each) for name, each in named.items()}, bool(terminated), bool(truncated)
    )
