"""Do something once, on the main process, without leaving the other processes waiting."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as distributed

T = TypeVar("T")


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def is_main_process() -> bool:
    return not is_distributed() or distributed.get_rank() == 0


def on_main_process(action: Callable[[], T]) -> T:
    """Run `action` on rank 0. Every process gets its result, or its error."""
    if not is_distributed():
        return action()
    outcome: list[Any] = [None, None]
    if distributed.get_rank() == 0:
        try:
            outcome[0] = action()
        except (ValueError, OSError) as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]
