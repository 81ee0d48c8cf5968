"""Soft-RLVR's checklist reward: a judge marks each atomic requirement."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SkipValidation

from ..validation import Count, Natural, Number, Seconds, Text, checked
from .base import Reward, make_reward
from .columns import Column
from .judges.asking import Asker, Connection
from .judges.questions import Question, last_answer
from .judges.rubrics import Criterion, Rubric, listed
from .judges.server import MAX_TOKENS
from .judges.wording import Wording


@checked
def checklist(
    judge: SkipValidation[Callable[[str, str, str], Any] | str],
    *,
    requirements: SkipValidation[Sequence[str] | None] = None,
    checklist_column: Text | None = None,
    partial_factor: Annotated[Number, Field(ge=0, le=1)] = 0.5,
    model: Text | None = None,
    api_key_env: Text | None = None,
    timeout: Seconds = 60.0,
    retries: Natural = 2,
    concurrency: Count = 16,
    max_tokens: Count | None = MAX_TOKENS,
    cache: Path | None = None,
    name: Text = "checklist",
) -> Reward:
    """1 if every requirement is met, else `partial_factor` times the share met; `None` where the judge fails.

    It raises if the server refuses for good, or if the judge gives no verdict in three batches in a row.

    Args:
        judge: A sync or async `(prompt, completion, requirement) -> bool`, or an OpenAI-compatible base URL.
        requirements: One list for all rows.
        checklist_column: The column with each row's own list; `checklist` when neither argument is given.
        partial_factor: Scales the share met when some requirement is not.

    The other arguments are those of `judge`.
    """
    if requirements is not None and checklist_column:
        raise ValueError("Give requirements or checklist_column, not both.")
    column = Column(name, checklist_column or "checklist")
    source = column if requirements is None else _requirements(requirements)
    options = Connection(judge, model, api_key_env, timeout, retries, concurrency, max_tokens, cache)
    score = _Checklist(name, Asker(f"The {name} judge", options, _as_texts), source, partial_factor)
    return make_reward(name, score, [column.name] if requirements is None else [], judge=score)


def _requirements(cell: object) -> list[Criterion]:
    items = listed(cell)
    if not isinstance(items, list | tuple) or not items or not all(isinstance(i, str) and i.strip() for i in items):
        raise ValueError("requirements must be a list of at least one sentence. For points, use `judge` with a rubric.")
    return list(map(Criterion, items))


def _as_texts(question: Question, again: bool) -> list[str]:
    case = json.loads(question.text)
    return [case["prompt"], question.responses[0], case["requirement"]]


class _Checklist(Rubric):
    mode = "checklist"
    read = staticmethod(_requirements)
    shown = staticmethod(last_answer)

    def __init__(self, name: str, asker: Asker, source: Column | list[Criterion], partial_factor: float) -> None:
        super().__init__(name, asker, Wording(), source)
        self._partial_factor = partial_factor

    def total(self, rubric: list[Criterion], met: list[bool]) -> float:
        return 1.0 if all(met) else self._partial_factor * sum(met) / len(met)
