"""Take a normalised answer apart: lists, sets, tuples, named values, times and ratios."""

import itertools
import re
from fractions import Fraction

from .notation import TEXT, as_number, normalise


def _words(words: str) -> str:
    return rf"{TEXT}\{{ ?,? ?(?:{words}) ?\}}|(?<![A-Za-z\\])(?:{words})(?![A-Za-z])"


ALTERNATIVES = rf"{_words('or|或者?')}|\\(?:cup|lor|vee)(?![A-Za-z])"
CONJUNCTIONS = rf"[,;]|{_words('and|且')}|\\(?:land|wedge)(?![A-Za-z])"
_SEPARATORS = rf"[,;]|{_words('or|and|或者?|和')}"
_VARIABLE = r"(?:\\(?:angle|triangle) ?)?(?:(?:\\(?!pi)[A-Za-z]+|[A-Za-z])(?: ?_ ?(?:\{[^{}]*\}|\w))?'* ?){1,4}+"
_NAMED = re.compile(rf"({_VARIABLE}(?:\([a-z, ]+\))?|\((?:{_VARIABLE},? ?)++\)) ?= ?([^=]+)")
_SET_BUILDER = re.compile(
    r"\\\{ ?[a-z] ?(?:\\in ?(?:\\mathbb ?\{R\}|R) ?)?(?:\\mid|\\vert|\||:) ?(.+)\\\}|(?:[a-z]|\\[a-z]+) ?\\in\b ?(.+)"
)
_CLOCK = re.compile(r"(\d\d?)(?: ?: ?([0-5]\d)(?: ?: ?([0-5]\d))?)?(?:([ap])m)?")


def split(text: str, separator: str) -> list[str]:
    """The pieces between the separators that stand outside all brackets."""
    pieces, depth, start = [], 0, 0
    for token in re.finditer(rf"(?P<separator>{separator})|[][(){{}}]|\\[lr]angle", text):
        if not token["separator"]:
            depth += 1 if token[0] in ("(", "[", "{", r"\langle") else -1
        elif depth == 0:
            pieces.append(text[start : token.start()].strip())
            start = token.end()
    return [piece for piece in (*pieces, text[start:].strip()) if piece]


def is_bracketed(text: str, opening: str = "([", closing: str = ")]") -> bool:
    """Whether one pair of brackets holds the whole text."""
    depths = itertools.accumulate((character in "([{") - (character in ")]}") for character in text[:-1])
    return len(text) > 1 and text[0] in opening and text[-1] in closing and all(depths)


def is_set(text: str) -> bool:
    return text.startswith(r"\{") and text.endswith(r"\}") and is_bracketed(text[1:], "{", "}")


def is_condition(text: str) -> bool:
    """Whether the text gives a range by inequalities, membership or a union."""
    return bool(re.search(r"[<>]|\\(?:le|ge|ne|in|cup|mid|setminus)(?![A-Za-z])", text))


def without_set_builder(text: str) -> str:
    r"""The condition of `\{x \mid ...\}`, or the set of `x \in ...`."""
    found = _SET_BUILDER.fullmatch(text)
    return (found[1] or found[2]).strip() if found and (found[2] or is_set(text)) else text


def values_of(text: str) -> list[str]:
    """The values of a list or a finite set, each without its unit. One with ± is two."""
    if is_set(members := without_set_builder(text)) and not is_condition(members):
        text = members[2:-2]
    elif is_condition(text):
        return [text]
    values = []
    for part in split(text, _SEPARATORS):
        sides = re.split(r"\\pm(?![A-Za-z]) ?", part)
        signs = ("+" if re.search(r"[\w})] ?$", sides[0]) else "", "-")
        values += [sign.join(sides) for sign in signs] if len(sides) == 2 else [part]
    return [text] if values in ([], [text]) else [normalise(value) for value in values]


def coordinates_of(text: str) -> list[str]:
    """The members of a tuple or the ends of an interval; none for anything else."""
    parts = split(text[1:-1], "[,;]") if is_bracketed(text) else []
    return [normalise(part) for part in parts] if len(parts) > 1 else []


def count_values(text: str) -> int:
    """How many numbers or expressions the text gives, counting each coordinate."""
    return sum(len(coordinates_of(value)) or 1 for value in values_of(text))


def named(text: str) -> tuple[str, str]:
    """The name and the value of `x = 5` or `f(n) = 2n`. The name is "" where there is none."""
    if mirrored := re.fullmatch(r"(-?[\d.]+) ?= ?([A-Za-z])", text):
        return mirrored[2], mirrored[1]
    found = None if is_condition(text) else _NAMED.fullmatch(text)
    if not found or len(split(found[2], _SEPARATORS)) > 1:
        return "", text
    return re.sub("[ {}]", "", found[1]), normalise(found[2])


def as_time(text: str) -> tuple[int, str] | None:
    """The seconds that a clock shows, and "a", "p" or "" for the half of the day."""
    found = _CLOCK.fullmatch(text)
    if not found or not (found[2] or found[4]) or int(found[1]) > 24:
        return None
    return int(found[1]) * 3600 + int(found[2] or 0) * 60 + int(found[3] or 0), found[4] or ""


def as_ratio(text: str) -> list[Fraction]:
    """The terms of a ratio of plain numbers; none for anything else."""
    terms = [as_number(term.strip()) for term in text.split(":")]
    return [term for term in terms if term is not None] if len(terms) > 1 and None not in terms else []
