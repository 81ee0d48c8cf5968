"""Read the gold answer from a data set's cell."""

import ast
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real

from .extraction import LONGEST_ANSWER, MARKER, final_answer, has_box
from .notation import TEXT, as_number, as_phrase, as_words, normalise
from .structure import as_time, is_condition, values_of

_MOST_WORDS = 3  # In a name or a date. A longer text can be put in too many ways to be compared.
_NO_VALUE = {"", "nan", "none", "null", "n/a"}
_PROSE = re.compile(r"(?<![\\A-Za-z])(?!(?:or|and) )[A-Za-z]{2,}[:,]? [\w$]|\n")
_QUALIFIED = re.compile(r"\$[^$]+\$,? (?:where|for|with|if|when)\b")
_LIST_OF_TEXT = re.compile(r"""\[\s*["'].*["']\s*\]""", re.DOTALL)
# In a data set of mixed tasks, the same column holds programs, their tests and tool calls.
_CODE = re.compile(
    r"""```|<tool_call>|<response>|\A\[?\s*\{\s*["']|\blambda[\w ,]*:|\bSELECT\b.*\bFROM\b|\)\s*=>\s*[{\w]"""
    r"|\b(?:print|printf|println|input|console\.log)\(|^[ \t]*+(?:\#include|\#!|assert\b|return\b|import [\w.]"
    r"|from [\w.]+ import |(?:async )?(?:def|fn|func|function) \w+ ?[(<]|class \w+ ?[:({]|(?:for|while|if)\b.*[:{]$"
    r"|(?:public|static|int|void|const|let|var) .*[;{]$)",
    re.MULTILINE,
)


def gold_answer(cell: object, listed: bool = False) -> str:
    """The normalised gold answer, or "" if there is none. `listed` says that it has several values."""
    if isinstance(cell, str) and len(cell) <= LONGEST_ANSWER and _LIST_OF_TEXT.fullmatch(cell.strip()):
        with suppress(SyntaxError, ValueError):  # A list, as a CSV file holds it. Its backslashes may be single.
            cell = ast.literal_eval(re.sub(r"\\\\?", r"\\\\", cell.strip()))
    if hasattr(cell, "tolist") and not isinstance(cell, Real):
        cell = cell.tolist()
    if not isinstance(cell, list | tuple):
        return _one_answer(cell, listed)
    parts = [_one_answer(part, listed) for part in cell]
    return ", ".join(parts) if all(parts) else ""


def is_plainly_readable(gold: str) -> bool:
    """Whether the gold is an answer by its look. LaTeX that no parser knows can still be given letter for letter."""
    is_latex = re.search(r"\\[A-Za-z]|\w[_^]", gold) and gold.count("{") == gold.count("}")
    return bool(is_latex or is_condition(gold) or as_phrase(gold)) or all(
        _is_number(value) or as_words(value) or as_time(value) for value in values_of(gold)
    )


def _is_number(value: str) -> bool:
    return as_number(value.removesuffix("%")) is not None


def _one_answer(cell: object, listed: bool) -> str:
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        # Fifteen digits drop the noise of 0.1 + 0.2, and `Decimal` spells out the exponent of 1e-09.
        cell = format(Decimal(f"{float(cell):.15g}"), "f").replace("Infinity", r"\infty")
    if not isinstance(cell, str | Integral | Decimal) or str(cell).strip().lower() in _NO_VALUE:
        return ""
    text = str(cell).strip()
    if has_box(text):
        return final_answer(text)
    if "####" in text and "\n" not in (ending := text.rpartition("####")[2].strip()):
        text = ending
    if _CODE.search(text):
        return ""
    if len(text) <= LONGEST_ANSWER:
        bare = normalise(text, listed)
        is_option = re.match(r"\(?[A-J]\)", text) and "\n" not in text
        if is_option or _QUALIFIED.match(text) or not _PROSE.search(re.sub(rf"{TEXT}\{{[^{{}}]*\}}", "", bare)):
            return bare
        if "\n" not in text and not MARKER.search(text):
            if all(map(_is_number, values_of(bare))):  # Each has a unit.
                return bare
            if phrase := as_phrase(bare):
                words, numbers = len(re.findall(r"(?<!\S)[^\W\d]", text)), len(phrase[1])
                is_sentence = text.endswith(".") and numbers and words > (1 if numbers == 1 else _MOST_WORDS)
                if not is_sentence:
                    return bare if words <= _MOST_WORDS else ""
    return final_answer(text.rpartition("####")[2])
