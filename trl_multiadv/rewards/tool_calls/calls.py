"""Read the calls that a completion makes."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..columns import without_nulls
from ..reply import Parsed
from ..text import Turns, assistant_turns, reply_of, text_of

_SPACE = re.compile(r"\s*")
_MOST_CALLS = 1000


class Call(NamedTuple):
    name: str
    parameters: dict[str, Any]
    untyped: bool = False
    """The model's format writes `3` and `"3"` alike."""


def turns_of(completion: Turns) -> list[Parsed]:
    """Each assistant turn, with its calls as JSON in `<tool_call>` blocks."""
    turns = assistant_turns(completion)
    return [reply.parsed if (reply := reply_of(turn)) else Parsed(text_of(turn), False) for turn in turns]


def calls_in(turns: list[Parsed], padded: bool) -> list[Call]:
    """With `padded`, a null argument counts as absent. It raises `ValueError` if any call cannot be read."""
    calls: list[Call] = []
    for turn in turns:
        for block in _spoken(turn.text).split("<tool_call>")[1:]:
            body, closed, _ = block.partition("</tool_call>")
            if not closed:
                raise ValueError("a <tool_call> block is not closed")
            for value in _json_values(body):
                calls += (_call(each, padded, turn.untyped) for each in (value if isinstance(value, list) else [value]))
                if len(calls) > _MOST_CALLS:
                    raise ValueError(f"there are more than {_MOST_CALLS} calls")
    return calls


def _spoken(turn: str) -> str:
    """A turn without its reasoning, nor the tools' results, which plain text holds in the same string."""
    *ended, last = turn.split("</think>")
    # Text that ends with a `</think>` that it never opened was reasoning from its start.
    text = "".join(part.partition("<think>")[0] for part in ended if "<think>" in part) + last.partition("<think>")[0]
    first, *results = text.split("<tool_response>")
    return first + "".join(result.partition("</tool_response>")[2] for result in results)


def _json_values(text: str) -> Iterator[object]:
    decoder, end = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        value, end = decoder.raw_decode(text, space.end())
        yield value


def _call(value: object, padded: bool, untyped: bool) -> Call:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        parameters = value.get("arguments") if value.get("parameters") is None else value["parameters"]
        parameters = json.loads(parameters) if isinstance(parameters, str) else parameters
        if isinstance(parameters, dict):
            return Call(value["name"], without_nulls(parameters) if padded else parameters, untyped)
    raise ValueError('a call is a JSON object with "name" and "parameters"')
