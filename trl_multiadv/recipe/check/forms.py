"""The ways to write a reference as a completion: a column holds `bug`, and the reward wants `{"category": "bug"}`."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from ...rewards.text import text_of
from ...rewards.text_match import golds_of
from ...rewards.tool_calls.references import right_calls
from .scoring import Row

_KEY = re.compile(r"""["'`](\w{1,40})["'`]|\b(?:key|field) (\w{1,40})""")
_TAG = re.compile(r"<(\w{1,20})>")
_LABEL = re.compile(r"\b[A-Z][a-z]{1,12}(?: [A-Za-z]{1,12})?: ")
_MOST_OF_A_KIND = 5

_BARE, _BOXED, _FENCED = ("", ""), ("\\boxed{", "}"), ("```python\n", "\n```")
_TAGGED, _THOUGHT = ("<answer>", "</answer>"), ("<think>\nI see.\n</think>\n<answer>\n", "\n</answer>")
_CALLED = "<tool_call>\n", "\n</tool_call>"
_USUAL = [_BARE, _TAGGED, _THOUGHT, _BOXED, ("#### ", ""), ("Answer: ", ""), ("The answer is ", "."), _FENCED]

CHECKERS = {
    "math_accuracy": [_BARE, _BOXED, ("</think>\\boxed{", "}")],
    "text_match": [_BARE],
    "json_field": [_BARE],
    "code_tests": [_FENCED, _BARE],
    "puzzle_accuracy": [_TAGGED, _THOUGHT, _BARE],
    "tool_call_accuracy": [_BARE, _CALLED],
}
"""The built-in rewards that judge an answer, with what they expect before and after it."""


@dataclass(frozen=True)
class AnswerStyle:
    column: str
    before: str = ""
    after: str = ""
    key: str | None = None
    """Write a JSON object, with the reference at this key or dotted path."""
    others: tuple[str, ...] = ()
    """Columns that the object also holds, under their own names."""
    quoted: bool = False
    """Write an object's booleans and numbers as text, spelt as the row spells them."""
    right: Callable[[object], object] | None = None
    """What to write for a reference that allows several answers."""

    def write(self, row: Row) -> str:
        text = cell_text(row[self.column])
        if self.right:
            with suppress(ValueError):
                text = cell_text(self.right(row[self.column]))
        if self.key:
            value = _typed(row[self.column])
            for part in reversed(self.key.split(".")):
                value = {part: value}
            assert isinstance(value, dict)
            text = cell_text({name: _typed(row[name]) for name in self.others} | value)
        if self.quoted and isinstance(fields := _typed(text), dict):
            text = cell_text({key: _as_in(row, value) for key, value in fields.items()})
        return self.before + text + self.after

    def cut_off(self, row: Row) -> str:
        """The completion up to the middle of the reference."""
        text, reference = self.write(row), cell_text(row[self.column])
        start = text.rfind(reference)
        return text[: start + len(reference) // 2 if start >= 0 else len(text) // 2]


def cell_text(cell: object) -> str:
    if isinstance(cell, list) and cell and all(isinstance(each, Mapping) and "role" in each for each in cell):
        return text_of(cell)
    if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], str):
        return cell[0]
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, default=str)


def keys_in(text: str) -> list[str]:
    """The words that a prompt quotes, or calls a key or a field."""
    return _distinct(quoted or named for quoted, named in _KEY.findall(text))


def built_in_forms(use: str, column: str, key: str | None) -> Iterator[AnswerStyle]:
    if key:
        yield AnswerStyle(column, key=key)
    yield from (AnswerStyle(column, *ends) for ends in CHECKERS[use])
    if use == "tool_call_accuracy":
        yield AnswerStyle(column, *_CALLED, right=right_calls)
    if use == "text_match":
        yield AnswerStyle(column, right=lambda cell: golds_of(cell)[0])


def guessed_forms(
    column: str, read: Collection[str], prompt: str, paid: Sequence[tuple[Row, str]]
) -> Iterator[AnswerStyle]:
    """For a user's function. `paid` holds sampled completions that it liked, which show a form that it takes."""
    shown = (text.rpartition(cell_text(row[column])) for row, text in paid if cell_text(row[column]))
    ends = [
        *islice(((before, after) for before, found, after in shown if found), _MOST_OF_A_KIND),
        *_USUAL,
        *((f"<{tag}>", f"</{tag}>") for tag in _distinct(_TAG.findall(prompt))[:_MOST_OF_A_KIND]),
        *((label, "") for label in _distinct(_LABEL.findall(prompt))[:_MOST_OF_A_KIND]),
    ]
    keys = _distinct([column, *keys_in(prompt)[: 2 * _MOST_OF_A_KIND], "answer"])
    others = tuple(name for name in read if name != column)
    # JSON comes before what the samples show: one that quotes its `true` must not hide that `true` itself fails.
    for form in (AnswerStyle(column), *(AnswerStyle(column, key=key, others=others) for key in keys)):
        yield from (form, replace(form, quoted=True))
    yield from (AnswerStyle(column, *each) for each in dict.fromkeys(ends) if each != _BARE)


def _typed(cell: object) -> object:
    """The value that a model would write in JSON for this cell."""
    if not isinstance(cell, str):
        return cell
    try:
        return json.loads(cell.lower() if cell.strip().lower() in ("true", "false") else cell)
    except (ValueError, RecursionError):
        return cell


def _as_in(row: Row, value: object) -> object:
    if not isinstance(value, bool | int | float):
        return value
    spelt = (cell for cell in row.values() if isinstance(cell, str) and repr(_typed(cell)) == repr(value))
    return next(spelt, json.dumps(value))


def _distinct(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(words))
