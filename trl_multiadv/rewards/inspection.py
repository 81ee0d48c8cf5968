"""Tell a function's name and parameters, and whether it is async."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

RewardFunc = Callable[..., Any]

# What TRL passes to every reward, besides the dataset's columns.
TRL_ARGUMENTS = frozenset(
    {"prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric", "environments"}
)


def name_of(func: RewardFunc) -> str:
    """The name under which TRL logs a reward."""
    func = without_partial(func)
    return getattr(func, "__name__", type(func).__name__)


def is_async(func: RewardFunc) -> bool:
    func = without_partial(func)
    return inspect.iscoroutinefunction(func) or inspect.iscoroutinefunction(type(func).__call__)


def keywords(func: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(func).parameters
    return {name: p for name, p in parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def required(func: Callable[..., Any]) -> list[str]:
    return [name for name, parameter in keywords(func).items() if parameter.default is parameter.empty]


def without_partial(func: RewardFunc) -> RewardFunc:
    while isinstance(func, partial):
        func = func.func
    return func
