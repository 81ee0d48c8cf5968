"""What tells one function's verdicts from another's in a cache: its source, and the values that it was made with."""

import inspect
import json
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial
from pathlib import PurePath

_DEPTH = 5  # Deep enough for the name of the model in a pipeline that an object holds.


def identity_of(judge: object, depth: int = _DEPTH) -> str:
    if isinstance(judge, partial):
        return json.dumps(
            [identity_of(judge.func, depth), *(_state(each, depth) for each in (judge.args, judge.keywords))]
        )
    source = getattr(judge, "__qualname__", type(judge).__qualname__)
    with suppress(OSError, TypeError):
        source = inspect.getsource(judge if inspect.isroutine(judge) else type(judge))
    state: list[object] = (
        [judge.__self__] if inspect.ismethod(judge) else [] if inspect.isroutine(judge) else [_attributes(judge)]
    )
    if inspect.isfunction(judge):
        state += [inspect.getclosurevars(judge).nonlocals, judge.__defaults__, judge.__kwdefaults__]
        if judge.__name__ == "<lambda>" and source.count("lambda") != 1:  # Its source is its whole line.
            state += [judge.__code__.co_code.hex(), judge.__code__.co_consts, judge.__code__.co_names]
    state = [each for each in state if not isinstance(each, Mapping | None) or each]
    return json.dumps([source, _state(state, depth)]) if state else source


def _state(value: object, depth: int) -> object:
    if isinstance(value, str | int | float | PurePath | None):
        return str(value) if isinstance(value, PurePath) else value
    if depth and isinstance(value, Mapping):
        return {str(key): _state(each, depth - 1) for key, each in value.items()}
    if depth and isinstance(value, list | tuple | Set):
        items = [_state(each, depth - 1) for each in value]
        return sorted(items, key=str) if isinstance(value, Set) else items
    if depth and (inspect.isroutine(value) or isinstance(value, partial)):
        return identity_of(value, depth - 1)
    if inspect.ismodule(value) or inspect.isclass(value):
        return value.__name__
    return [type(value).__name__, _state(_attributes(value), depth) if depth else None]


def _attributes(value: object) -> dict[str, object]:
    slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
    return slots | dict(getattr(value, "__dict__", {}))
