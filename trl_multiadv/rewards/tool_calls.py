"""ToolRL's format and correctness rewards (arXiv 2504.13958), as GDPO uses them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..validation import Text, checked
from .base import Column, Reward, Scores, make_reward
from .text import after_thinking, text_of

_TAG = re.compile(r"<(/?(?:think|tool_call|response))>")


class _Call(NamedTuple):
    name: str
    parameters: dict[str, Any]


@checked
def tool_call_format(reference_column: Text = "reference") -> Reward:
    """1 for a `<think>` block, then the `<tool_call>` and `<response>` blocks that the reference has; else 0."""
    column = Column("tool_call_format", reference_column)
    return make_reward(column.reward, partial(_score_format, column), [column.name])


@checked
def tool_call_accuracy(reference_column: Text = "reference") -> Reward:
    """From -3 to 3, by how well the calls' names, parameter names and values match the reference's.

    A missing or unparsable call gets -3. Where the reference has no call, every completion gets 0.
    """
    column = Column("tool_call_accuracy", reference_column)
    return make_reward(column.reward, partial(_score_accuracy, column), [column.name])


def _score_format(column: Column, /, completions: Sequence[Any], **batch: Any) -> Scores:
    return [
        None if blocks is None else float(_has_blocks(text_of(completion), blocks))
        for completion, blocks in zip(completions, column.read(batch, _expected_blocks), strict=True)
    ]


def _score_accuracy(column: Column, /, completions: Sequence[Any], **batch: Any) -> Scores:
    references = column.read(batch, lambda cell: _calls(_reference(cell)))
    return [
        None if expected is None else _accuracy(expected, text_of(completion))
        for completion, expected in zip(completions, references, strict=True)
    ]


def _reference(cell: Any) -> str:
    if not isinstance(cell, str) or not ("<tool_call>" in cell or "<response>" in cell):
        raise ValueError("a reference is text with a <tool_call> or <response> block")
    return cell


def _expected_blocks(cell: Any) -> list[str]:
    tags = _TAG.findall(after_thinking(_reference(cell)))
    return ["think", *["tool_call"] * tags.count("tool_call"), *["response"] * ("response" in tags)]


def _has_blocks(text: str, blocks: list[str]) -> bool:
    parts = _TAG.split(text)
    tags, outside = parts[1::2], parts[::4]
    return tags == [tag for block in blocks for tag in (block, f"/{block}")] and not "".join(outside).strip()


def _calls(text: str) -> list[_Call]:
    calls: list[_Call] = []
    for block in after_thinking(text).split("<tool_call>")[1:]:
        body, closed, _ = block.partition("</tool_call>")
        if not closed:
            raise ValueError("a <tool_call> block is not closed")
        body = body.strip()
        while body:
            value, end = json.JSONDecoder().raw_decode(body)
            calls += map(_call, value if isinstance(value, list) else [value])
            body = body[end:].lstrip()
    return calls


def _call(value: Any) -> _Call:
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        parameters = value.get("parameters", value.get("arguments"))
        parameters = json.loads(parameters) if isinstance(parameters, str) else parameters
        if isinstance(parameters, dict):
            return _Call(value["name"], parameters)
    raise ValueError('a call is a JSON object with "name" and "parameters"')


def _accuracy(expected: list[_Call], text: str) -> float:
    if not expected:
        return 0.0
    try:
        unused = _calls(text)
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
