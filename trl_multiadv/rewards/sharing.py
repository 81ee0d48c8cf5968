"""Stock TRL calls each reward by itself, so rewards with a function in common hand its result to each other."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any


class LastResult:
    """A function's result for its last batch. Each reward may take it once, so a second request is a new batch."""

    def __init__(self) -> None:
        self._batch: object = None
        self._result: object = None
        self._takers: list[object] = []
        self._lock = threading.RLock()  # TRL's asynchronous trainer gives each reward a thread.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LastResult, ()

    def take(self, taker: object, batch: Mapping[str, object], compute: Callable[[], object]) -> Any:
        seen = {key: list(value) if isinstance(value, list) else value for key, value in batch.items()}
        seen["completions"] = object()
        with suppress(RecursionError):
            seen["completions"] = repr(batch["completions"])  # A caller may edit a message in place.
        with self._lock:
            is_known = False
            with suppress(ValueError, RuntimeError):  # Two arrays do not say whether they are equal.
                is_known = taker not in self._takers and seen == self._batch
            if not is_known:
                self._result, self._batch, self._takers = compute(), seen, []
            self._takers.append(taker)
            return self._result
