"""Tell a reward function's name and parameters, and whether it is async or scores each turn."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

RewardFunc = Callable[..., Any]


def name_of(func: RewardFunc) -> str:
    """The name under which TRL logs a reward."""
    func = _without_partial(func)
    return getattr(func, "__name__", type(func).__name__)


def is_async(func: RewardFunc) -> bool:
    func = _without_partial(func)
    return inspect.iscoroutinefunction(func) or inspect.iscoroutinefunction(type(func).__call__)


def is_per_turn(func: RewardFunc) -> bool:
    return getattr(_without_partial(func), "per_turn", False) is True


def keywords(func: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(func).parameters
    return {name: p for name, p in parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def required(func: Callable[..., Any]) -> list[str]:
    return [name for name, parameter in keywords(func).items() if parameter.default is parameter.empty]


def _without_partial(func: RewardFunc) -> RewardFunc:
    while isinstance(func, partial):
        func = func.func
    return func
