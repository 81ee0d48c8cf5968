"""An answer must be worked out as far as the gold is. The question put again has the gold's value too."""

import re
from collections.abc import Callable

from .form import form_of
from .notation import FUNCTIONS, as_number, normalise
from .structure import is_condition

Same = Callable[[str, str], bool]

_PROSE = re.compile(
    rf"(?<![\\A-Za-z])(?!(?:{FUNCTIONS})\b)(?:(?<!begin\{{)(?<!end\{{)[A-Za-z]{{4,}}"
    r"|(?<![-+*/^=\d({])(?<![-+*/=] )[A-Za-z]{2,3}(?![A-Za-z\d^_({)}]|[-*/]| ?[+=]| - ))"
    r"|\$|\\[][()]|(?<!\\)[:;?\n]|[.,](?=\s|$)|[一-鿿，。：？]+"
)
_MOST_EXPRESSIONS = 6  # Each costs a comparison, within the answer's time limit.


def is_worked_out(gold: str, answer: str) -> bool:
    """Whether the answer leaves no more operations of any kind undone than the gold does."""
    expected, given = form_of(gold), form_of(answer)
    is_bare_number = expected.is_number and not expected.undone
    return given.undone <= expected.undone and (given.is_number or not is_bare_number)


def as_value(answer: str, question: str) -> str:
    """A fraction of two whole numbers in its lowest terms, unless it is whole or the question states it."""
    number, terms = as_number(answer), re.findall(r"\d+", answer)
    if (
        number is None
        or number.denominator == 1
        or not re.search(r"/|\\frac", answer)
        or str(number.denominator) == terms[1]
    ):
        return answer
    stated = rf"(?<![\d.]){terms[0]} ?(?:/|\}} ?\{{|÷|\\div|\\over|over|divided by) ?{terms[1]}(?!\.?\d)"
    return answer if re.search(stated, question) else str(number)


def is_in_the_form_asked(gold: str, answer: str, question: str, same: Same) -> bool:
    """A question that states the gold's value in another form asks for a form, so only the gold's will do."""
    if form_of(gold).is_number:
        # Any other question may name the number by chance, or among others to choose from.
        stated = [part for part in _expressions(question, "=") if re.search(r"\d", part)]
        is_copied = len(stated) == 1 and _notation(stated[0]) == _notation(answer) != _notation(gold)
        return not (is_copied and form_of(stated[0]).is_number and same(stated[0], answer))
    shape = form_of(gold).shape
    if form_of(answer).shape == shape:
        return True
    if is_condition(gold) or is_condition(answer):  # A range has many forms, and only the question's own is refused.
        stated = [re.sub(r"\s", "", part) for part in _expressions(question, "$")]
        return re.sub(r"\s", "", answer) not in stated
    stated = _expressions(question, "$" if "=" in gold else "=")
    bracketed = {f"({form_of(part).shape})" for part in stated}
    if sum(part in form_of(answer).shape and part not in shape for part in bracketed) > 1:
        return False  # The question's expressions are only set side by side.
    rivals = [
        part
        for part in stated
        if ("=" in part) == ("=" in gold)
        and form_of(part).variables >= form_of(gold).variables
        and form_of(part).shape != shape
        and re.search(r"[-+*/^\\\d]", part)
        and is_worked_out(gold, part)
    ]
    return not any(same(gold, part) for part in rivals[-_MOST_EXPRESSIONS:])


def _expressions(question: str, separator: str) -> list[str]:
    parts = (normalise(part) for stretch in _PROSE.split(question) for part in stretch.split(separator))
    return list(dict.fromkeys(filter(None, parts)))


def _notation(number: str) -> list[bool]:
    return [bool(re.search(mark, number)) for mark in (r"/|\\frac", "%", r"\^|\d[eE]", "overline")]
