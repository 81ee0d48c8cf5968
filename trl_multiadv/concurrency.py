"""Call users' functions, sync or async, beside each other."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    pending = asyncio.run_coroutine_threadsafe(work, _event_loop(os.getpid()))
    try:
        return pending.result()
    finally:
        pending.cancel()  # After Ctrl-C, stop paying for requests.


@cache
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop for the life of a process, because an async client stays bound to the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="trl-multiadv", daemon=True).start()
    return loop


def in_thread(func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
    """Unlike an executor's thread, a daemon thread that never returns does not keep the program from ending."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
