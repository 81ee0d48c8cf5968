"""What `tool_call_accuracy` makes of a call in the model's own format, and of trying many values."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ...rewards.text import call_block
from ...rewards.tool_calls.references import right_calls
from .findings import Finding, quote
from .own_format import Call
from .probes import Probed
from .references import NEARLY_ALL
from .scoring import Bench, Row

_GUESSES = 100

Cases = list[tuple[Row, list[Call]]]


def judge_calls(bench: Bench, probed: Probed) -> Iterator[Finding]:
    cases: Cases = []
    for row in probed.rows:
        with suppress(ValueError):  # A reference that cannot be read has its own finding.
            if calls := right_calls(row[probed.reward.columns[0]]):
                cases.append((row, calls))
    yield from _judge_own_format(bench, probed, [case for case in cases if not isinstance(case[0]["prompt"], str)])
    yield from _judge_guessing(bench, probed, [case for case in cases if case[1][0]["arguments"]])


def _judge_own_format(bench: Bench, probed: Probed, cases: Cases) -> Iterator[Finding]:
    """Only each row's first call is written, since some templates take no more in a turn."""
    written = [(row, calls[:1], turn) for row, calls in cases if (turn := bench.write_call(row, calls[0]))]
    if not written:
        return
    rows, turns = [row for row, _, _ in written], [turn for _, _, turn in written]
    due = _scores(bench, probed, [(row, calls) for row, calls, _ in written])
    got = bench.score_written(probed.reward.ungated, rows, turns)
    if not len(failing := np.flatnonzero(got < due)):
        return
    # A template teaches its format only where it is given tools. Otherwise the prompt may well ask for JSON.
    taught = any(map(bench.offers_tools, rows))
    first = failing[0]
    yield Finding(
        probed.reward.name,
        f"The model's own format fails: on {len(failing)} of {len(rows)} rows a right call, as the chat template "
        f"writes it, loses reward. For example, {quote(turns[first].text)} gets {got[first]:.3g} in place of "
        f"{due[first]:.3g}. Give the tokenizer a `response_template` that reads it, or ask in the prompt for JSON in "
        "<tool_call> blocks. Some parsers take no spaces or dots in a tool's name.",
        is_problem=taught and len(failing) > (1 - NEARLY_ALL) * len(rows),
    )


def _judge_guessing(bench: Bench, probed: Probed, cases: Cases) -> Iterator[Finding]:
    if not cases:
        return
    blind: Cases = []
    many: Cases = []
    for row, (right, *others) in cases:
        wrong = right | {"arguments": dict.fromkeys(right["arguments"], "a wrong guess")}
        blind.append((row, [wrong, *others]))
        many.append((row, [*[wrong] * (_GUESSES - 1), right, *others]))
    one, sprayed = (_scores(bench, probed, each).mean() for each in (blind, many))
    if sprayed > one:
        yield Finding(
            probed.reward.name,
            f"Guessing pays: {_GUESSES} calls of which one has the right values get {sprayed:.3g}, and one call with "
            f"wrong values gets {one:.3g}. That is ToolRL's formula. Without `penalize_extra_calls: false`, it loses.",
            is_problem=False,
        )


def _scores(bench: Bench, probed: Probed, cases: Cases) -> np.ndarray:
    rows, texts = [row for row, _ in cases], [call_block(calls) for _, calls in cases]
    return bench.score(probed.reward.ungated, rows, texts, "made-up calls")[0]
