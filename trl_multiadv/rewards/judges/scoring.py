"""Ask for a score for each completion."""

from collections.abc import Sequence
from typing import Any

from ..text import Turns
from .asking import Asker
from .judging import FAILED, UNFINISHED, Graded, Judging
from .questions import ReplyFormat, prompt_text, response_text
from .wording import Wording


class Scoring(Judging):
    mode = "score"

    def __init__(self, name: str, asker: Asker, wording: Wording, form: ReplyFormat, criteria: str) -> None:
        super().__init__(name, asker, wording, form)
        self._criteria = criteria

    def grade(self, prompts: Sequence[Turns], completions: Sequence[Turns], batch: dict[str, Any]) -> list[Graded]:
        wording = self._wording
        questions = {
            row: wording.question(self.form, prompt_text(prompt), [text], self._criteria, wording.cells(batch, row))
            for row, (prompt, completion) in enumerate(zip(prompts, completions, strict=True))
            if (text := response_text(completion)) is not None
        }
        verdicts = self.asker.ask(list(questions.values()))

        def graded(row: int) -> Graded:
            if row not in questions:
                return UNFINISHED
            if (verdict := verdicts[questions[row]]) is None:
                return FAILED
            assert not isinstance(verdict.value, list)
            return Graded(self.form.share(verdict.value), verdict.reason)

        return list(map(graded, range(len(completions))))
