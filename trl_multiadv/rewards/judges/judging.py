"""What every judged reward does around its questions: it logs the judge's reasons and what they cost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..text import Turns
from ..values import UNSCORED, NoAnswer, Scores
from .asking import USAGE, Asker
from .questions import ReplyFormat
from .wording import Wording

REASON = "{}/reason"
"""The column of `log_extra` with a judge's reasons, by the reward's name."""


class Graded(NamedTuple):
    score: float | None
    reason: str | None = None


FAILED = Graded(UNSCORED)
UNFINISHED = Graded(NoAnswer(0), "Not judged: its reasoning never ends.")


class Judging:
    """The `score` of a reward. The trainer gives it the name that it logs."""

    mode: str

    def __init__(self, name: str, asker: Asker, wording: Wording, form: ReplyFormat) -> None:
        self.name, self.asker, self._wording, self.form = name, asker, wording, form

    def __call__(self, /, prompts: Sequence[Turns] | None, completions: Sequence[Turns], **batch: Any) -> Scores:
        before = self.asker.usage.copy()
        graded = self.grade(prompts or [None] * len(completions), completions, batch)
        if log_extra := batch.get("log_extra"):
            log_extra(REASON.format(self.name), [each.reason for each in graded])
        for key in USAGE if batch.get("log_metric") else ():
            batch["log_metric"](f"judges/{self.name}/{key}", self.asker.usage[key] - before[key])
        return [each.score for each in graded]

    def grade(self, prompts: Sequence[Turns], completions: Sequence[Turns], batch: dict[str, Any]) -> list[Graded]:
        raise NotImplementedError
