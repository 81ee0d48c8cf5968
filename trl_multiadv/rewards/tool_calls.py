"""ToolRL's format and correctness rewards (arXiv 2504.13958), as GDPO uses them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..validation import Text, checked
from .base import Reward, column_reward, decoded, without_nulls
from .text import Turns, after_thinking, assistant_turns, text_of

_TAG = re.compile(r"<(/?(?:think|tool_call|response))>")
_SPACE = re.compile(r"\s*")
_MOST_CALLS = 1000


class _Call(NamedTuple):
    name: str
    parameters: dict[str, Any]


class _Reference(NamedTuple):
    turns: list[str]
    # A table gives every object in a column the keys of all of them, with null for those that it never had.
    padded: bool


@checked
def tool_call_format(reference_column: Text = "reference") -> Reward:
    """1 for a `<think>` block, then the `<tool_call>` and `<response>` blocks that the reference has; else 0."""
    return column_reward("tool_call_format", reference_column, _expected_blocks, _has_blocks)


@checked
def tool_call_accuracy(reference_column: Text = "reference") -> Reward:
    """From -3 to 3, by how well the calls' names, parameter names and values match the reference's.

    A missing or unparsable call gets -3. Where the reference has no call, every completion gets 0.
    """
    return column_reward("tool_call_accuracy", reference_column, _expected_calls, _accuracy)


def _turns(completion: Turns) -> list[str]:
    return [text_of(turn) for turn in assistant_turns(completion)]


def _reference(cell: Any) -> _Reference:
    """Text with blocks, or calls or assistant messages: one or a list, as they are or as JSON text."""
    value = decoded(cell) if isinstance(cell, str) and re.match(r'\s*(?:\[\s*)?\{\s*"', cell) else cell
    items = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, str):
        turns = [value]
    elif all(isinstance(item, dict) for item in items):
        turns = _turns([item if item.get("role") or "tool_calls" in item else {"tool_calls": [item]} for item in items])
    else:
        turns = []
    if not any("<tool_call>" in turn or "<response>" in turn for turn in turns):
        raise ValueError("a reference is text with a <tool_call> or <response> block, a list of calls, or messages")
    return _Reference(turns, padded=not isinstance(cell, str))


def _expected_calls(cell: Any) -> tuple[list[_Call], bool]:
    reference = _reference(cell)
    return _calls(*reference), reference.padded


def _expected_blocks(cell: Any) -> list[str]:
    turns = _reference(cell).turns
    if turns != [cell]:
        _calls(turns, padded=False)  # Any object can be written as a block, but only a call makes a reference.
    tags = {tag for turn in turns for tag in _TAG.findall(after_thinking(turn))}
    return ["think", *(block for block in ("tool_call", "response") if block in tags)]


def _has_blocks(completion: Turns, expected: list[str]) -> bool:
    turns = _turns(completion)
    if len(turns) > 1 and "response" not in expected and "<tool_call>" not in turns[-1]:
        turns = turns[:-1]  # Once its tools have run, the model must be able to answer.
    found: list[str] = []
    for turn in turns:
        parts = _TAG.split(turn)
        blocks = parts[1::4]
        if parts[3::4] != [f"/{block}" for block in blocks] or "".join(parts[::4]).strip():
            return False
        for index, block in enumerate(blocks):
            # A later turn may think again, and calls may share a block or have one each.
            if not found or not ((block, index) == ("think", 0) or block == found[-1] == "tool_call"):
                found.append(block)
    return found == expected


def _calls(turns: list[str], padded: bool) -> list[_Call]:
    calls: list[_Call] = []
    for block in (block for turn in turns for block in _spoken(turn).split("<tool_call>")[1:]):
        body, closed, _ = block.partition("</tool_call>")
        if not closed:
            raise ValueError("a <tool_call> block is not closed")
        for value in _json_values(body):
            calls += (_call(each, padded) for each in (value if isinstance(value, list) else [value]))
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


def _call(value: object, padded: bool) -> _Call:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        parameters = value.get("arguments") if value.get("parameters") is None else value["parameters"]
        parameters = json.loads(parameters) if isinstance(parameters, str) else parameters
        if isinstance(parameters, dict):
            return _Call(value["name"], without_nulls(parameters) if padded else parameters)
    raise ValueError('a call is a JSON object with "name" and "parameters"')


def _accuracy(completion: Turns, reference: tuple[list[_Call], bool]) -> float:
    (expected, padded), turns = reference, _turns(completion)
    if not expected:
        return 0.0
    try:
        unused = _calls(turns, padded)
    except (ValueError, RecursionError):
        return -3.0
    score = _jaccard((call.name for call in expected), (call.name for call in unused))
    for call in expected:
        matches = {index: _match(call, other) for index, other in enumerate(unused) if other.name == call.name}
        best = max(matches, key=matches.__getitem__, default=None)
        # A call that matches in nothing stays free for a later reference call.
        if best is not None and matches[best] > 0:
            score += matches[best]
            del unused[best]
    return 6 * score / (1 + sum(1 + len(call.parameters) for call in expected)) - 3


def _match(expected: _Call, given: _Call) -> float:
    shared = expected.parameters.keys() & given.parameters.keys()
    equal_values = sum(_same(expected.parameters[key], given.parameters[key]) for key in shared)
    return _jaccard(expected.parameters.keys(), given.parameters.keys()) + equal_values


def _jaccard(first: Iterable[str], second: Iterable[str]) -> float:
    left, right = Counter(first), Counter(second)
    return (left & right).total() / (left | right).total() if left or right else 1.0


def _same(expected: Any, given: Any) -> bool:
    """Equality of JSON values. In Python, `True == 1`."""
    if isinstance(expected, dict) and isinstance(given, dict):
        return expected.keys() == given.keys() and all(_same(value, given[key]) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(given, list):
        return len(expected) == len(given) and all(map(_same, expected, given))
    return isinstance(expected, bool) == isinstance(given, bool) and expected == given
