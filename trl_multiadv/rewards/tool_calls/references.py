"""Read a row's reference: text with blocks, calls, assistant messages, or BFCL's allowed values."""

import re
from typing import Any, NamedTuple

from ..columns import decoded, without_nulls
from ..reply import Parsed
from ..text import after_thinking
from .calls import Call, calls_in, turns_of
from .values import OneOf, due


class Reference(NamedTuple):
    calls: list[Call]
    padded: bool
    """A table gives every object in a column the keys of all of them, with null for those that it never had."""


def expected_calls(cell: Any) -> Reference:
    padded = not isinstance(cell, str)
    return Reference(_allowed_calls(cell) or calls_in(_turns(cell), padded), padded)


def expected_blocks(cell: Any) -> list[str]:
    if _allowed_calls(cell):
        return ["think", "tool_call"]
    turns = _turns(cell)
    if [turn.text for turn in turns] != [cell]:
        calls_in(turns, padded=False)  # Any object can be written as a block, but only a call makes a reference.
    spoken = "".join(after_thinking(turn.text) for turn in turns)
    return ["think", *(block for block in ("tool_call", "response") if f"<{block}>" in spoken)]


def right_calls(cell: Any) -> list[dict[str, Any]]:
    """Calls that get the top score, each with `name` and `arguments`."""
    return [{"name": call.name, "arguments": _example(call.parameters)} for call in expected_calls(cell).calls]


def _items(cell: Any) -> list[Any]:
    value = decoded(cell) if isinstance(cell, str) and re.match(r'\s*(?:\[\s*)?\{\s*"', cell) else cell
    return list(value) if isinstance(value, list | tuple) else [value]


def _turns(cell: Any) -> list[Parsed]:
    items, turns = _items(cell), []
    if items == [cell] and isinstance(cell, str):
        turns = [Parsed(cell, False)]
    elif all(isinstance(item, dict) for item in items):
        turns = turns_of(
            [item if item.get("role") or "tool_calls" in item else {"tool_calls": [item]} for item in items]
        )
    if not any("<tool_call>" in turn.text or "<response>" in turn.text for turn in turns):
        raise ValueError("a reference is text with a <tool_call> or <response> block, a list of calls, or messages")
    return turns


def _allowed_calls(cell: Any) -> list[Call]:
    """BFCL writes a call as `{name: {parameter: [allowed values]}}`. Empty for any other cell."""
    items = [item if isinstance(cell, str) else without_nulls(item) for item in _items(cell)]
    if not all(isinstance(item, dict) and len(item) == 1 and _lists_values(*item.values()) for item in items):
        return []
    return [Call(name, _allowed(parameters)) for item in items for name, parameters in item.items()]


def _lists_values(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, list) for each in value.values())


def _allowed(value: Any) -> Any:
    """An object among the allowed values lists its own in turn."""
    if _lists_values(value):
        return {key: OneOf(list(map(_allowed, each))) for key, each in value.items()}
    return list(map(_allowed, value)) if isinstance(value, list) else value


def _example(value: Any) -> Any:
    if isinstance(value, OneOf):
        return _example(value.values[0])
    if isinstance(value, dict):
        return {key: _example(each) for key, each in due(value).items()}
    return list(map(_example, value)) if isinstance(value, list) else value
