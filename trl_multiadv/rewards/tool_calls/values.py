"""Compare a call's arguments with the reference's."""

import ast
import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_IGNORED_BY_BFCL = re.compile(r"[-\s,./_*^]")


@dataclass(frozen=True)
class OneOf:
    """The values that BFCL allows for a parameter."""

    values: list[Any]

    @property
    def optional(self) -> bool:
        return not self.values or "" in self.values or None in self.values


def due(expected: dict[str, Any]) -> dict[str, Any]:
    """The parameters that must be given."""
    return {key: value for key, value in expected.items() if not (isinstance(value, OneOf) and value.optional)}


def same(expected: Any, given: Any, untyped: bool = False, loose: bool = False) -> bool:
    """Equality of JSON values, for which Python's `True == 1` will not do. `loose` compares text as BFCL does."""
    if isinstance(expected, OneOf):
        return any(same(value, given, untyped, loose=True) for value in expected.values)
    if isinstance(expected, str) and isinstance(given, str):
        if loose:
            return _loosened(expected) == _loosened(given)
        return expected.strip() == given.strip() if untyped else expected == given
    if untyped:
        expected, given = _spelt(expected), _spelt(given)
    if isinstance(expected, dict) and isinstance(given, dict):
        has_keys = due(expected).keys() <= given.keys() <= expected.keys()
        return has_keys and all(same(expected[key], value, loose=loose) for key, value in given.items())
    if isinstance(expected, list) and isinstance(given, list):
        pairs = zip(expected, given, strict=True)
        return len(expected) == len(given) and all(same(*pair, loose=loose) for pair in pairs)
    return isinstance(expected, bool) == isinstance(given, bool) and expected == given


def _loosened(text: str) -> str:
    return _IGNORED_BY_BFCL.sub("", text).replace("'", '"').lower()


def _spelt(value: object) -> object:
    """What a text spells, in JSON or, as some chat templates write values, in Python."""
    if isinstance(value, str):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Python warns of odd escapes in what it parses.
                return read(value)
    return value
