"""A unit may be left out, and is never converted. But where both sides name a common one, it must be the same."""

import re

from .notation import TEXT

_SPELLINGS = (
    *(f"{short}m|{long}met(?:er|re)s?" for short, long in (("k", "kilo"), ("", ""), ("c", "centi"), ("m", "milli"))),
    *(f"{short}gs?|{long}gram(?:me)?s?" for short, long in (("k", "kilo"), ("", ""), ("m", "milli"))),
    *(f"{short}l|{long}lit(?:er|re)s?" for short, long in (("", ""), ("m", "milli"))),
    *("inch(?:es)?", "ft|foot|feet", "yds?|yards?", "mi|miles?", "oz|ounces?", "lbs?|pounds?", "gal|gallons?"),
    *("s|secs?|seconds?", "mins?|minutes?", "h|hrs?|hours?", "days?", "weeks?", "months?", "yrs?|years?"),
    *("dollars?", "cents?", "euros?", "ad|ce", "bce?"),
)
_UNIT = re.compile("|".join(f"({each})" for each in _SPELLINGS), re.IGNORECASE)
_SPACING = re.compile(rf"{TEXT}|\\[,;: !)]|[{{}}$*~]|(?<=[A-Za-z])\.(?=[A-Za-z]\b)")
_TAIL = 4000


def have_other_units(gold: str, gold_text: str, answer: str, completion: str) -> bool:
    """`gold` and `answer` are the values that were found in the two texts."""
    expected, given = _unit_after(gold, gold_text), _unit_after(answer, completion)
    return bool(expected and given and expected != given)


def _unit_after(value: str, text: str) -> int | None:
    if not (digits := re.findall(r"\d{1,3}(?!\d)", value)):
        return None
    words = re.findall(rf"{digits[-1]}(?!\d) *([A-Za-z]*)", _SPACING.sub("", text[-_TAIL:]))
    return unit.lastindex if words and (unit := _UNIT.fullmatch(words[-1])) else None
