"""Read a rubric in the forms that people keep them in, and ask about each of its criteria."""

import ast
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..columns import Column, decoded
from ..text import Turns
from .asking import Asker
from .judging import FAILED, UNFINISHED, Graded, Judging
from .questions import ReplyFormat, prompt_text, response_text
from .wording import Wording

MET = ReplyFormat("met")
_STRUCTURED = re.compile(r"""\s*(\[|\{\s*["'])""")
_TEXT_KEYS = ("criterion", "criteria", "requirement", "description", "text")
_POINTS_KEYS = ("points", "weight", "score")


class Criterion(NamedTuple):
    text: str
    points: float = 1.0


def refuse_file_name(text: str) -> None:
    if re.fullmatch(r"[^\n]{1,255}\.(?:txt|md|jsonl?|ya?ml|[ct]sv)", text.strip(), re.IGNORECASE) and (
        " " not in text.strip() or os.path.isfile(text)
    ):
        raise ValueError(f"{text!r} is a file's name, which the judge would take for the criterion. Give its text.")


def listed(cell: object) -> object:
    """Text as a list: JSON, the Python that pandas writes into a CSV file, or one item a line."""
    if not isinstance(cell, str):
        return cell
    refuse_file_name(cell)
    if not _STRUCTURED.match(cell):
        return [line for line in cell.splitlines() if line.strip()]
    try:
        return decoded(cell)
    except ValueError:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            # An array is printed without commas, and Python would join its strings into one.
            if not any(f"{a}{space}{b}" in cell for a in "'\"" for space in (" ", "\n ") for b in "'\""):
                return ast.literal_eval(cell.strip())
        raise


def read_rubric(cell: object) -> list[Criterion]:
    items = listed(cell)
    items = [items] if isinstance(items, Mapping) else items
    if not isinstance(items, list | tuple) or not items:
        raise ValueError("A rubric must be a list of at least one criterion.")
    rows = list(map(_fields, items))
    has_points = any(row.keys() & _POINTS_KEYS for row in rows)
    rubric = [each for item, row in zip(items, rows, strict=True) if (each := _criterion(item, row, has_points)).points]
    if not any(criterion.points > 0 for criterion in rubric):
        raise ValueError("A rubric needs a criterion with positive points, since the reward is a share of those.")
    return rubric


def _fields(item: object) -> dict[str, object]:
    if not isinstance(item, Mapping):
        return {"criterion": item}
    return {
        str(key).strip().lower(): value for key, value in item.items() if value is not None
    }  # Tables pad with nulls.


def _criterion(item: object, row: dict[str, object], others_have_points: bool) -> Criterion:
    text = next((row[key] for key in _TEXT_KEYS if key in row), None)
    # An object without points is worth 1 only where nothing suggests that it was meant to have some.
    numbers = [
        key for key, value in row.items() if re.fullmatch(r"[-+]?[\d.]+", str(value)) and key not in ("id", "index")
    ]
    default = None if isinstance(item, Mapping) and (others_have_points or numbers) else 1
    points = next((row[key] for key in _POINTS_KEYS if key in row), default)
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"A criterion must be text or {{criterion, points}}, not {item!r:.80}.")
    with suppress(ValueError):
        if math.isfinite(number := float(str(points))):
            return Criterion(text, number)
    raise ValueError(f"The points of {text!r:.80} must be a number under the key `points`, not {points!r}.")


class Rubric(Judging):
    """One question for each completion and criterion."""

    mode = "rubric"
    read: Callable[[object], list[Criterion]] = staticmethod(read_rubric)
    shown: Callable[[Turns], str | None] = staticmethod(response_text)

    def __init__(self, name: str, asker: Asker, wording: Wording, source: Column | list[Criterion]) -> None:
        super().__init__(name, asker, wording, MET)
        self._source = source

    def grade(self, prompts: Sequence[Turns], completions: Sequence[Turns], batch: dict[str, Any]) -> list[Graded]:
        source, wording = self._source, self._wording
        rubrics = source.read(batch, self.read) if isinstance(source, Column) else [source] * len(completions)
        questions = {
            row: [
                wording.question(MET, prompt_text(prompts[row]), [text], criterion.text, wording.cells(batch, row))
                for criterion in rubric
            ]
            for row, rubric in enumerate(rubrics)
            if rubric and (text := self.shown(completions[row])) is not None
        }
        verdicts = self.asker.ask([question for own in questions.values() for question in own])

        def graded(row: int, rubric: list[Criterion]) -> Graded:
            if row not in questions:
                return UNFINISHED
            given = [verdict for question in questions[row] if (verdict := verdicts[question])]
            if len(given) < len(rubric):
                return FAILED
            lines = (
                f"{'Met' if verdict.value else 'Not met'} ({criterion.points:+g}): {criterion.text} {verdict.reason}"
                for criterion, verdict in zip(rubric, given, strict=True)
            )
            return Graded(self.total(rubric, [bool(each.value) for each in given]), "\n".join(map(str.strip, lines)))

        return [graded(row, rubric) if rubric else Graded(None) for row, rubric in enumerate(rubrics)]

    def total(self, rubric: list[Criterion], met: list[bool]) -> float:
        earned = sum(criterion.points for criterion, is_met in zip(rubric, met, strict=True) if is_met)
        return max(earned, 0) / sum(criterion.points for criterion in rubric if criterion.points > 0)
