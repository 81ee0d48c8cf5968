"""Whether what a program printed or returned is what a test expects."""

import contextlib
import json
import math
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

from .job import Runner

_NUMBER = re.compile(r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]{1,3})?")
_ABSOLUTE_ERROR, _RELATIVE_ERROR = 1e-6, 1e-9
_CODE_CONTESTS_ERROR = 1e-5


def same_output(output: str, expected: str, real: bool, runner: Runner = "plain") -> bool:
    """`real` says that the task's answers have decimals, so that `2` may be written `2.0`."""
    split, same = _RULES[runner]
    parts, wanted = split(output), split(expected)
    return len(parts) == len(wanted) and all(
        part == other or same(part, other, real) for part, other in zip(parts, wanted, strict=True)
    )


def same_value(result: object, expected: object) -> bool:
    """`expected` has been through JSON, which has no tuples, and only text for keys."""
    if isinstance(expected, list):
        return (
            isinstance(result, list | tuple) and len(result) == len(expected) and all(map(same_value, result, expected))
        )
    if isinstance(expected, dict):
        if not isinstance(result, dict) or len(result) != len(expected):
            return False
        named = {json.dumps(key) if isinstance(key, int | float | None) else key: item for key, item in result.items()}
        return named.keys() == expected.keys() and all(same_value(named[key], expected[key]) for key in expected)
    if isinstance(expected, float) and isinstance(result, int | float):
        return result == expected or _close(Decimal(result), Decimal(expected))
    return result == expected


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")]


def _same_words(line: str, expected: str, real: bool) -> bool:
    words, wanted = re.split(r"(\s)", line), re.split(r"(\s)", expected)
    return len(words) == len(wanted) and all(
        word == other or _same_number(word, other, real) for word, other in zip(words, wanted, strict=True)
    )


def _same_number(word: str, expected: str, real: bool) -> bool:
    if not (_NUMBER.fullmatch(word) and _NUMBER.fullmatch(expected)):
        return False
    # Strings of digits, such as 0011, are compared as text.
    has_decimals = re.compile(r"\.[0-9]|[eE]-").search
    return bool(has_decimals(expected) or (real and has_decimals(word))) and _close(Decimal(word), Decimal(expected))


def _close(number: Decimal, expected: Decimal) -> bool:
    if not (math.isfinite(number) and math.isfinite(expected)):
        return False
    if number == number.to_integral_value() and expected == expected.to_integral_value():
        return number == expected
    return float(abs(number - expected)) <= max(_ABSOLUTE_ERROR, _RELATIVE_ERROR * abs(float(expected)))


def _same_contest_word(word: str, expected: str, real: bool) -> bool:
    """As `ValuesMatch` in CodeContests' tester_sandboxer.cc, but that rounds two whole numbers to doubles too."""
    if not (_NUMBER.fullmatch(word) and _NUMBER.fullmatch(expected)):
        return False
    if word.lstrip("+-").isdigit() and expected.lstrip("+-").isdigit():
        return Decimal(word) == Decimal(expected)
    return abs(float(word) - float(expected)) < _CODE_CONTESTS_ERROR or _same_number(word, expected, real)


def _same_bench_line(line: str, expected: str, real: bool) -> bool:
    """As `grade_stdio` in LiveCodeBench's testing_util.py, a line of numbers may be spaced and spelt in any way."""
    with contextlib.suppress(InvalidOperation):
        if list(map(Decimal, line.split())) == list(map(Decimal, expected.split())):
            return True
    return _same_words(line, expected, real)


# How a runner divides an output, and when it takes two parts that differ for the same.
_RULES: dict[Runner, tuple[Callable[[str], list[str]], Callable[[str, str, bool], bool]]] = {
    "plain": (_lines, _same_words),
    "CodeContests": (lambda text: text.lower().split(), _same_contest_word),
    "LiveCodeBench": (lambda text: [line.strip() for line in text.strip().split("\n")], _same_bench_line),
}
