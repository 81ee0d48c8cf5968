"""The math reward. Numbers and words are compared here, and everything else by math-verify in a worker process."""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

from ...validation import Seconds, Text, checked
from ..base import Reward, Scores, WarnOnce, make_reward
from ..text import text_of
from ..worker import Unfinished, Worker
from .extraction import final_answer, gold_answer
from .notation import as_number, as_words, rounding_error

_WORKER = Worker(f"{__package__}.symbolic")
# Repeating "3 + 4" from the question does not answer it, and math-verify would add up the guesses in "3 4".
_NOT_AN_ANSWER = re.compile(r"^(?:\d[\d.]* ?(?:[-+*]|\\times|\\cdot|\\div) ?)+\d[\d.]*$|^[\d.]+(?: [\d.]+)+$")
_IN_BASE = re.compile(r"(\w+?)_\{?(\d+)\}?")


@checked
def math_accuracy(answer_column: Text = "answer", *, timeout: Seconds = 2.0) -> Reward:
    """1 where the completion's final answer equals the gold answer, else 0; `None` where the gold is unreadable.

    Args:
        answer_column: The gold answers: numbers, LaTeX, or worked solutions that box the answer or end `#### 72`.
        timeout: CPU seconds for one symbolic comparison, after which the completion gets 0.
    """
    return make_reward("math_accuracy", _Scorer(answer_column, timeout), [answer_column])


class _Scorer:
    def __init__(self, column: str, timeout: float) -> None:
        self.column, self.timeout, self.warn = column, timeout, WarnOnce()

    def __call__(self, /, completions: Sequence[Any], **batch: Any) -> Scores:
        return [self._score(text_of(c), raw) for c, raw in zip(completions, batch[self.column], strict=True)]

    def _score(self, completion: str, raw_gold: Any) -> float | None:
        gold = gold_answer(raw_gold)
        if gold and _readable(gold.removesuffix("%"), self.timeout):
            answer = final_answer(completion, words=as_words(gold) is not None)
            return float(bool(answer) and _equal(gold, answer, self.timeout))
        self.warn(f"math_accuracy cannot read the gold answer {str(raw_gold)[:80]!r} in column {self.column!r}")
        return None


@lru_cache(maxsize=4096)
def _readable(gold: str, timeout: float) -> bool:
    return as_number(gold) is not None or as_words(gold) is not None or _ask("readable", gold, timeout=timeout)


@lru_cache(maxsize=4096)
def _equal(gold: str, answer: str, timeout: float) -> bool:
    if gold == answer:
        return True
    if gold.endswith("%") or answer.endswith("%"):
        bare = gold.removesuffix("%"), answer.removesuffix("%")
        if gold.endswith("%") == answer.endswith("%"):
            return _equal(*bare, timeout)
        # A question may ask for a percentage or for a share, so 25% is both 25 and 0.25.
        shares = [_hundredth(side[:-1]) if side.endswith("%") else side for side in (gold, answer)]
        return _equal(*bare, timeout) or _equal(shares[0], shares[1], timeout)
    # math-verify reads a word as a product of letters, so "east" would equal "seat". Two letters may be a product.
    if (word := as_words(gold)) and as_words(answer) and (len(word) > 2 or word == as_words(answer)):
        return word == as_words(answer)
    if (in_base := _IN_BASE.fullmatch(gold)) and gold[0].isdigit():
        # math-verify drops the base, which would make 52_8 equal to 52_9.
        other = _IN_BASE.fullmatch(answer)
        return other.groups() == in_base.groups() if other else answer == in_base[1]
    if _IN_BASE.fullmatch(answer) and answer[0].isdigit():
        return False
    if _NOT_AN_ANSWER.search(answer) and as_number(gold) is not None:
        return False
    tolerance = max(rounding_error(gold), rounding_error(answer))
    expected, given = as_number(gold), as_number(answer)
    if expected is not None and given is not None:
        return expected == given or (
            1 not in (expected.denominator, given.denominator) and abs(expected - given) <= tolerance
        )
    return _ask("equal", gold, answer, str(tolerance), timeout=timeout)


def _hundredth(value: str) -> str:
    number = as_number(value)
    return rf"\frac{{{value}}}{{100}}" if number is None else str(number * Fraction(1, 100))


def _ask(question: str, *args: str, timeout: float) -> bool:
    try:
        return _WORKER.call(question, *args, timeout=timeout)
    except Unfinished:
        return False
