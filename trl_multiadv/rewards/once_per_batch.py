"""Compute a reward once per batch, however many other rewards ask for it."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from .inspection import RewardFunc, is_async, name_of


def once(func: RewardFunc) -> RewardFunc:
    """Wrap a sync or async reward. All wrappers of one function compute it once per batch.

    A batch is one `completions` list object, with the same items in it and in every other list argument.
    """
    memo = memo_of(func)

    def call(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs) if args else memo.call(kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await (func(*args, **kwargs) if args else memo.call_async(kwargs))

    wrapper: Any = wraps(func, updated=())(call_async if memo.is_async else call)
    wrapper.__name__ = name_of(func)
    # The function is named too because `functools.wraps` copies attributes to a user's own decorator.
    wrapper._shares = (wrapper, memo)
    return wrapper


class Memo:
    """One function's result for the latest batch. Each caller gets its own copy; a failure is not remembered."""

    def __init__(self, func: RewardFunc) -> None:
        self.func = func
        self.is_async = is_async(func)
        self._latest: tuple[object, object, Any] | None = None
        self._lock = threading.RLock()  # TRL's asynchronous trainer gives each reward a thread.

    def __reduce__(self) -> tuple[Any, ...]:
        return memo_of, (self.func,)

    def _result(self, kwargs: Mapping[str, Any], compute: Callable[[], Any]) -> Any:
        completions, latest = kwargs.get("completions"), self._latest
        columns = {key: tuple(value) for key, value in kwargs.items() if isinstance(value, list | tuple)}
        chats = (each for each in columns.get("completions", ()) if isinstance(each, list))
        # A wrapper may edit a message in place before it asks.
        columns[""] = tuple(turn.get("content") for chat in chats for turn in chat if isinstance(turn, dict))
        batch = id(completions), {key: tuple(map(id, items)) for key, items in columns.items()}
        if completions is None or latest is None or latest[0] != batch:
            # The batch's objects are held too, so that their ids cannot be reused.
            latest = self._latest = batch, (completions, columns), compute()
        return latest[2]

    def call(self, kwargs: Mapping[str, Any]) -> Any:
        with self._lock:
            return _copy(self._result(kwargs, lambda: _copy(self.func(**kwargs))))

    async def call_async(self, kwargs: Mapping[str, Any]) -> Any:
        if not self.is_async:
            return await asyncio.to_thread(self.call, kwargs)
        try:
            # The task is kept, not its result: TRL starts all async rewards before any has finished.
            return _copy(await self._result(kwargs, lambda: asyncio.ensure_future(self._compute(kwargs))))
        except BaseException:
            self._latest = None
            raise

    async def _compute(self, kwargs: Mapping[str, Any]) -> Any:
        return _copy(await self.func(**kwargs))


def _copy(values: Any) -> Any:
    """Anything that is not a sequence passes unchanged, so that the trainer can say what is wrong with it."""
    if hasattr(values, "tolist"):
        return values.tolist()
    return list(values) if isinstance(values, list | tuple | map) or inspect.isgenerator(values) else values


# A memo holds its function, so an id cannot be reused while its entry lives.
_MEMOS: WeakValueDictionary[object, Memo] = WeakValueDictionary()


def memo_of(func: RewardFunc) -> Memo:
    """The memo that all users of `func` share."""
    owner, memo = getattr(func, "_shares", (None, None))
    if owner is func and memo is not None:
        return memo
    # Each mention of `judge.score` makes a new bound method.
    key = (id(func.__self__), id(func.__func__)) if inspect.ismethod(func) else id(func)
    return _MEMOS.setdefault(key, Memo(func))
