"""Tell an answer from the question put again. Both have the gold's value, so equality cannot."""

import re
from fractions import Fraction
from functools import lru_cache

from .notation import as_number, normalise

_OPERATION = re.compile(
    r"[\w)}|!%] ?(?:[-+*/]|\\(?:times|cdot|div|ast|b?mod|over)(?![A-Za-z]))"
    r"|[\d)] ?\(|\) ?\d|(?<![_^])\d +\.?\d|\d ?x ?\d"
)
_SCIENTIFIC = re.compile(r"-?[\d.]+ ?(?:\\times|\\cdot|\*) ?10 ?\^ ?\{ ?[-+]?\d+ ?\}")
_LEFT_UNEXPANDED = re.compile(r"\^|!|\\[dt]?binom")
_LARGE = 1000


def is_working(gold: Fraction, answer: str) -> bool:
    """Whether the answer leaves arithmetic undone, where a plain number was wanted."""
    if (number := as_number(answer)) is not None:
        return "/" in answer and number.denominator == 1
    # Nobody is expected to write out 2^{100} - 1.
    is_large = max(abs(gold.numerator), gold.denominator) >= _LARGE and _LEFT_UNEXPANDED.search(answer)
    return bool(_OPERATION.search(answer)) and not (is_large or _SCIENTIFIC.fullmatch(answer))


def repeats(question: str, gold: str, answer: str) -> bool:
    """Whether the answer is an expression from the question, and not just the gold in another order or notation."""
    number = as_number(answer)
    if not question or _ingredients(answer) == _ingredients(gold):
        return False
    if number is not None and _numbers(answer) == [str(abs(number.numerator)), str(number.denominator)]:
        return False  # A fraction in its lowest terms is a result, wherever else it occurs.
    if number is not None and not re.search(r"/|\\frac", answer):
        return False
    if as_number(gold) is not None and (numbers := " ".join(_numbers(answer))):
        # The question may be in words: "12 divided by 4", "the square root of 144".
        return f" {numbers} " in f" {' '.join(_numbers(question))} "
    return _compact(answer) in _compact(question)


def _numbers(text: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)?", text)


def _ingredients(text: str) -> list[str]:
    """The numbers, letters and functions, in any order."""
    return sorted(re.findall(r"\d+|\\[A-Za-z]+|[A-Za-z!^]", re.sub(r"\\(?:frac|cdot|times)", " ", text)))


@lru_cache(maxsize=256)
def _compact(text: str) -> str:
    """The text in one notation, with no space or grouping braces."""
    text = re.sub(r"\\frac ?\{([^{}]*)\} ?\{([^{}]*)\}", r"\1/\2", normalise(f"{text} ?"))
    return re.sub(r"[\s{}*?]|\\(?:cdot|times)", "", text)
