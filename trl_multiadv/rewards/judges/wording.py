"""The user's message of a question: a JSON object, or the user's own template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..inspection import TRL_ARGUMENTS
from .questions import Question, ReplyFormat, as_data, filled, placeholders

# For each key of a reply: the placeholder and the JSON key of the completion, and those of what it is judged by.
_NAMES = {
    "score": (("completion", "response"), ("criteria", "criteria")),
    "met": (("completion", "response"), ("criterion", "requirement")),
    "scores": (("completions", "responses"), ("criteria", "criteria")),
}
_OURS = {"prompt", *(placeholder for names in _NAMES.values() for placeholder, _ in names)}


@dataclass(frozen=True)
class Wording:
    template: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in placeholders(self.template or "") if name not in _OURS]

    def check(self, form: ReplyFormat, needs_criteria: bool) -> None:
        if self.template is None:
            return
        (shown, _), (judged_by, _) = _NAMES[form.key]
        used = placeholders(self.template)
        for name in (shown, judged_by)[: 1 + needs_criteria]:
            if name not in used:
                raise ValueError(f"prompt must contain {{{name}}}, or the judge would not see it.")
        for name in sorted({*used} & (_OURS | TRL_ARGUMENTS) - {"prompt", shown, judged_by}):
            raise ValueError(f"prompt cannot use {{{name}}} here. This mode has {{{shown}}} and {{{judged_by}}}.")

    def cells(self, batch: Mapping[str, Any], row: int) -> tuple[str, ...]:
        return tuple(as_data(batch[column][row]) for column in self.columns)

    def question(
        self, form: ReplyFormat, prompt: str, responses: Sequence[str], criteria: str, cells: Sequence[str] = ()
    ) -> Question:
        (shown, shown_key), (judged_by, key) = _NAMES[form.key]
        data: object = responses[0]
        if form.key == "scores":
            data = {str(number): text for number, text in enumerate(responses, start=1)}
        if self.template is None:
            text = as_data({"prompt": prompt, shown_key: data, key: criteria})
        else:
            values = {"prompt": as_data(prompt), shown: as_data(data), judged_by: criteria}
            text = filled(self.template, values | dict(zip(self.columns, cells, strict=True)))
        return Question(form, text, tuple(responses))
