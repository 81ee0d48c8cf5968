"""A reward for one field of a JSON completion."""

import json
import math
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, NoReturn

from ..validation import Text, checked
from .base import Reward, column_reward
from .text import Turns, after_thinking, text_of

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None}
# A leading zero marks a code, such as 007, and not a number.
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d{0,2}(?:,\d{3})++|[1-9]\d*+)(?:\.\d*+)?|\.\d++)(?:e[-+]?\d++)?")
_UNREADABLE = (ValueError, RecursionError, ArithmeticError)


@checked
def json_field(field: Text, answer_column: Text = "answer") -> Reward:
    """1 where the completion holds one JSON object, whose `field` equals the row's answer; else 0.

    Text is read as the other side's type, so `true` equals "True" and `3` equals "3".

    Args:
        field: A key, or a dotted path such as `customer.orders.0.id`.
        answer_column: The column with the right value, or with a whole object that has the field.
    """
    return column_reward("json_field", answer_column, partial(_answer, field), partial(_is_right, field))


def _answer(field: str, cell: object) -> object:
    """The cell in the types that a completion is read into."""
    if isinstance(cell, float) and math.isnan(cell):  # How pandas writes an empty cell.
        return None
    value = _DECODER.decode(json.dumps(cell, default=_plain))
    with suppress(LookupError, *_UNREADABLE):
        return _at(_DECODER.decode(value) if isinstance(value, str) else value, field)
    return value


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _is_right(field: str, completion: Turns, answer: object) -> bool:
    text = after_thinking(text_of(completion))
    try:
        return _same(answer, _at(_only_object(text), field))
    except (LookupError, *_UNREADABLE):
        return False


def _only_object(text: str) -> object:
    """Prose or a fence may surround the object. A second one, even cut off, or a list around it would be a hedge."""
    start = text.index("{")
    value, end = _DECODER.raw_decode(text, start)
    before, after = text[:start], text[end:]
    if "}" in before or "{" in after or "}" in after or before.count("[") > before.count("]"):
        raise ValueError("there is more than one object")
    return value


def _at(value: object, path: str) -> object:
    key, dot, rest = (path, "", "") if isinstance(value, dict) and path in value else path.partition(".")
    if isinstance(value, list) and key.isdecimal():
        found = value[int(key)]
    elif isinstance(value, dict) and sum(other.strip().casefold() == key.strip().casefold() for other in value) == 1:
        found = value[key]
    else:
        raise LookupError(path)
    return _at(found, rest) if dot else found


def _same(answer: object, given: object) -> bool:
    if isinstance(answer, str) and isinstance(given, str):
        answer, given = " ".join(answer.split()), " ".join(given.split())
        # Normalising a long run of accents takes quadratic time, and no letter has a form of over four characters.
        return len(given) <= 4 * len(answer) and _folded(answer) == _folded(given)
    answer, given = _read(answer), _read(given)
    if isinstance(answer, dict) and isinstance(given, dict):
        # A table gives every object in a column the keys of all of them, so null stands for absent.
        return all(_same(answer.get(key), given.get(key)) for key in answer.keys() | given.keys())
    if isinstance(answer, list) and isinstance(given, list):
        return len(answer) == len(given) and all(map(_same, answer, given))
    return type(answer) is type(given) and answer == given


def _folded(text: str) -> str:
    return unicodedata.normalize("NFD", text).casefold()


def _read(value: object) -> object:
    """What a text spells: a boolean, null, a number, a list or an object. Anything else stays as it is."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if _NUMBER.fullmatch(word):
        return Decimal(word.replace(",", ""))
    return _DECODER.decode(value) if word.startswith(("[", "{")) else _WORDS.get(word, value)


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# As floats, two long numbers could round to the same value.
_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=Decimal, parse_int=Decimal, parse_constant=_not_json)
