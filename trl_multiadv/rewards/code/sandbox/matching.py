"""Whether what a program printed or returned is what a test expects."""

import json
import math
import re
from decimal import Decimal

_NUMBER = re.compile(r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]{1,3})?")
_ABSOLUTE_ERROR, _RELATIVE_ERROR = 1e-6, 1e-9


def same_output(output: str, expected: str, real: bool) -> bool:
    """`real` says that the task's answers have decimals, so that `2` may be written `2.0`."""
    lines, wanted = _lines(output), _lines(expected)
    return len(lines) == len(wanted) and all(
        line == other or _same_words(line, other, real) for line, other in zip(lines, wanted, strict=True)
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
