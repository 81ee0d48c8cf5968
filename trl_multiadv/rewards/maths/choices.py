"""Multiple choice: the gold is an option's letter, and the answer names that letter, its option's text, or both."""

import re
from collections.abc import Mapping
from contextlib import suppress
from string import ascii_uppercase
from typing import NamedTuple

from ..columns import decoded
from .extraction import HEDGE, LONGEST_ANSWER, final_answer
from .notation import TEXT, as_number, normalise
from .working import Same

_LABELLED = re.compile(r"(?:\(([A-J])\)|([A-J])(?:[).:]|$)) ?(?![-+*/^=] |\([A-Z])(.*)", re.DOTALL)
_LEAD = re.compile(r"(?i)^(?:(?:the |correct |final )*(?:option|choice|answer|letter)(?: is)?:? ?|选项?)")
# A letter on its own. "A" and "I" before a word are English, and a letter beside an operator is a variable.
_MENTION = re.compile(
    r"(?<![\w\\°'^_/*+=-])(?<!\w\()(?<![-+*/=] )(?![AI] (?!(?:is|or|and|because|since)\b)[a-z])"
    r"([A-J])(?![A-Za-z0-9'^_(]| ?[+*/=^]| ?- ?[A-Z]\b)",
    re.ASCII,
)
_DENIED = re.compile(
    r"(?i:\b(?:not|never|than|except|but|besides|without|excluding|or|nor)|n['’]t|\\ne) "
    r"(?:be |for )?(?:option |choice )?\(?[A-J]\b(?!\)? (?:is|fits|works)\b)"
    r"|\b[A-J]\)? (?:is not|isn['’]t|is wrong|is incorrect|cannot)"
    # A second guess, or a second letter in lower case.
    rf"|\b[A-J]\)?(?: \S+?)?,? \(?{HEDGE}|\b[A-J]\)?(?: ?[,;/&] ?| and | )\(?[a-j]\)?(?:$|[,;/])"
    r"|(?:^|[ (])[a-j]\)?(?: ?[,;/&] ?| and )\(?[A-J]\b"
)


class Choice(NamedTuple):
    letter: str
    options: dict[str, str]  # The normalised text of each letter's option, where it is known.


def read(gold: str, offered: object) -> Choice | None:
    """The gold as a choice, if it is one. `offered` is the row's options."""
    found = _LABELLED.fullmatch(_plain(gold))
    if not found:
        return None
    letter = found[1] or found[2]
    return Choice(letter, ({letter: normalise(found[3])} if found[3] else {}) | _options(offered))


def is_chosen(choice: Choice, completion: str, same: Same) -> bool:
    stated = _LEAD.sub("", _plain(final_answer(completion, words=True)))
    if re.fullmatch(r"\(?[a-j]\)?", stated):
        stated = stated.upper()
    if labelled := _LABELLED.fullmatch(stated) or re.fullmatch(r"([A-J])(),? (?:- )?([\d\\].*)", stated):
        letter, rest = labelled[1] or labelled[2], normalise(labelled[3])
        if _alike(rest, choice.options.get(letter)):
            return letter == choice.letter
        if any(_alike(rest, text) for text in choice.options.values()):
            return False  # One option's letter with another's text names two.
    if letters := set(_MENTION.findall(stated)):
        return letters == {choice.letter} and not _DENIED.search(stated)
    own = choice.options.get(choice.letter, "")
    if sum(_alike(own, text) for text in choice.options.values()) != 1:
        return False  # The option is unknown, or differs from another only in its unit.
    return _alike(normalise(stated), own) or same(own, final_answer(completion))


def is_same_set(gold: str, completion: str) -> bool:
    """For several right options. Letters that are run together, as in BD, may be an order too, so it must hold."""
    expected = _letters(gold)
    if len(expected) < 2 or expected != sorted(set(expected)):
        return False
    given = _letters(_LEAD.sub("", _plain(final_answer(completion, words=True))))
    return (given if gold.isalpha() else sorted(given)) == expected


def _letters(answer: str) -> list[str]:
    letters = re.sub(r"\band\b|[\s,;&()和]", "", answer)
    return list(letters) if re.fullmatch("[A-J]+", letters) else []


def _alike(text: str, option: str | None) -> bool:
    if not text or not option:
        return False
    number = as_number(text)
    return text.replace(" ", "").lower() == option.replace(" ", "").lower() or (
        number is not None and number == as_number(option)
    )


def _plain(answer: str) -> str:
    return " ".join(re.sub(rf"(?:{TEXT}|\\(?:textit|mathit|mathsf))\{{([^{{}}]*)\}}", r" \1 ", answer).split())


def _options(offered: object) -> dict[str, str]:
    """From a list with or without letters, `{"A": ...}`, or `{"label": [...], "text": [...]}`."""
    with suppress(ValueError):
        offered = decoded(offered)
    if isinstance(offered, Mapping):
        offered = offered.get("text") or [text for _, text in sorted(offered.items())]
    if not isinstance(offered, list | tuple):
        return {}
    return {
        letter: normalise(re.sub(rf"^(?:\(?{letter}[).:] ?)+", "", str(text)[:LONGEST_ANSWER]))
        for letter, text in zip(ascii_uppercase, offered, strict=False)
    }
