"""ToolRL's format and correctness rewards (arXiv 2504.13958), as GDPO uses them."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial

from ...validation import Flag, Text, checked
from ..base import Reward, column_reward
from ..text import Turns
from .calls import Call, calls_in, turns_of
from .references import Reference, expected_blocks, expected_calls
from .values import due, same

_TAG = re.compile(r"<(/?(?:think|tool_call|response))>")


@checked
def tool_call_format(reference_column: Text = "reference") -> Reward:
    """1 for a `<think>` block, then the `<tool_call>` and `<response>` blocks that the reference has; else 0."""
    return column_reward("tool_call_format", reference_column, expected_blocks, _has_blocks)


@checked
def tool_call_accuracy(reference_column: Text = "reference", *, penalize_extra_calls: Flag = True) -> Reward:
    """From -3 to 3, by how well the calls' names, parameter names and values match the reference's.

    A missing or unparsable call gets -3. Where none is due, a call gets -3 and anything else 0.

    Args:
        reference_column: Text with `<tool_call>` blocks, calls, assistant messages, or BFCL's allowed values.
        penalize_extra_calls: Divide the score by the number of calls made for each one due, so that trying many values
            loses. False gives ToolRL's own formula, which pays the best guess almost in full, and 0 if no call is due.
    """
    score = partial(_accuracy, penalize_extra_calls)
    return column_reward("tool_call_accuracy", reference_column, expected_calls, score)


def _has_blocks(completion: Turns, expected: list[str]) -> bool:
    turns = [turn.text for turn in turns_of(completion)]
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


def _accuracy(penalize_extra_calls: bool, completion: Turns, reference: Reference) -> float:
    expected = reference.calls
    if not expected and not penalize_extra_calls:
        return 0.0
    try:
        given = calls_in(turns_of(completion), reference.padded)
    except (ValueError, RecursionError):
        return -3.0
    if not expected:
        return -3.0 if given else 0.0
    score, unused = _jaccard((call.name for call in expected), (call.name for call in given)), list(given)
    for call in expected:
        matches = {index: _match(call, other) for index, other in enumerate(unused) if other.name == call.name}
        best = max(matches, key=matches.__getitem__, default=None)
        # A call that matches in nothing stays free for a later reference call.
        if best is not None and matches[best] > 0:
            score += matches[best]
            del unused[best]
    if penalize_extra_calls:
        score /= max(len(given) / len(expected), 1)
    return 6 * score / (1 + sum(1 + len(due(call.parameters)) for call in expected)) - 3


def _match(expected: Call, given: Call) -> float:
    """An optional parameter earns nothing, and with a wrong value it counts as one too many."""
    wanted, shared = due(expected.parameters).keys(), expected.parameters.keys() & given.parameters.keys()
    right = {key for key in shared if same(expected.parameters[key], given.parameters[key], given.untyped)}
    return _jaccard(wanted, given.parameters.keys() - (right - wanted)) + len(right & wanted)


def _jaccard(first: Iterable[str], second: Iterable[str]) -> float:
    left, right = Counter(first), Counter(second)
    return (left & right).total() / (left | right).total() if left or right else 1.0
