"""Exact match and token F1 for short answers, with the normalisation of SQuAD (arXiv 1606.05250)."""

import ast
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from ..validation import Text, checked
from .base import Reward, column_reward
from .columns import decoded
from .text import Turns, after_thinking, last_block, text_of

_GOLD_KEYS = ("target", "text", "value", "aliases")  # As Search-R1, SQuAD and TriviaQA keep them.
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_BOX = re.compile(r"\\boxed\{(?:\\text\w*+\{)?([^{}]*+)\}")
_MARKER = re.compile(r"\banswer(?:\*\*)?(?: is\b| ?:)[\s:*]*+", re.IGNORECASE)
_ALTERNATIVE = re.compile(r"[,;/|\n，、或]|\b(?:or|and)\b", re.IGNORECASE)
_WORD = re.compile(r"[一-鿿]|[^\s一-鿿]+")
_YES_OR_NO = (["yes"], ["no"], ["noanswer"])  # HotpotQA gives these no partial credit.
_LONGEST_ANSWER = 10_000


@checked
def text_match(answer_column: Text = "answer", *, metric: Literal["exact", "f1"] = "exact") -> Reward:
    """1 where the answer equals any gold, without regard to case, punctuation and articles; or the best token F1.

    Args:
        answer_column: A gold answer, or a list of them, of which any is right.
        metric: With `f1`, an answer that lists candidates or is thrice as long as the gold gets only its precision.
    """
    return column_reward("text_match", answer_column, golds_of, partial(_score, metric))


def golds_of(cell: Any) -> list[str]:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, str) and re.fullmatch(r"""\[\s*(?:["'].*)?\]""", cell.strip(), re.DOTALL):
        with suppress(SyntaxError):  # A list in a CSV file. numpy prints one without commas.
            cell = (
                decoded(cell) if '",' in cell and "'," not in cell else [*map(ast.literal_eval, _QUOTED.findall(cell))]
            )
    elif isinstance(cell, str) and re.match(r"""\s*\{\s*["']""", cell):
        cell = decoded(cell)
    if isinstance(cell, Mapping):
        cell = [gold for key in _GOLD_KEYS if cell.get(key) for gold in golds_of(cell[key])]
    items = cell if isinstance(cell, list | tuple) else [cell]
    golds = [str(each) for each in items if isinstance(each, str | int | float) and each == each and str(each).strip()]
    if not golds:
        raise ValueError("a gold answer is text, or a list of texts")
    return golds


def _score(metric: str, completion: Turns, golds: list[str]) -> float:
    answer = _answer(after_thinking(text_of(completion)))
    if len(answer) > _LONGEST_ANSWER:
        return 0.0
    return max(_f1(answer, gold) if metric == "f1" else _words(answer) == _words(gold) for gold in golds)


def _answer(text: str) -> str:
    if (tagged := last_block(text, "answer")) is not None:
        text = tagged
    if boxes := _BOX.findall(text):
        return boxes[-1]
    *before, last = _MARKER.split(text)
    return last.partition("\n")[0] if before else text


def _words(text: str) -> list[str]:
    """Text that has only articles or punctuation keeps them, so that no gold equals an empty answer."""
    text = text.casefold()
    kept = "".join(each for each in text if each not in string.punctuation and unicodedata.category(each)[0] != "P")
    words = _WORD.findall(unicodedata.normalize("NFD", kept))
    return [word for word in words if word not in ("a", "an", "the")] or words or text.split()


def _f1(answer: str, gold: str) -> float:
    given, expected = _words(answer), _words(gold)
    shared = (Counter(given) & Counter(expected)).total()
    if not shared or (given != expected and (given in _YES_OR_NO or expected in _YES_OR_NO)):
        return 0.0
    f1 = 2 * shared / (len(given) + len(expected))
    # Plain F1 pays k candidates nearly twice what a guess among them earns on average. Precision pays no more.
    lists = len(_ALTERNATIVE.findall(answer.strip())) > len(_ALTERNATIVE.findall(gold))
    return min(f1, shared / len(given)) if lists or len(given) >= 3 * len(expected) else f1
