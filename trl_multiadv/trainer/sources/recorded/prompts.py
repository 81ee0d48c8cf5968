"""Turn a recorded prompt into what this model should be sent, and find it in a dataset.

verl, and older releases of TRL, record the templated prompt without its special tokens. Trained on as it stands, it
would teach the model to answer a text that it is never sent.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from ....data.held_out import question
from ....data.prompts import Prompt
from ....data.tools import TOOLS_COLUMN

Row = Mapping[str, object]
Render = Callable[[Row], list[str]]
"""A row's templated prompt, with its special tokens and without."""

_SLOT = re.compile("(SYSTEM|USER)TEXT")
_SHAPES = (("user",), ("system", "user"))
# The stronger model that wrote a dump may have had another template. This is the commonest.
_CHATML = "<|im_start|>{role}\n{content}<|im_end|>\n"
_DATE = r"\d{1,2} [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d{1,2}, \d{4}|\d{4}-\d\d-\d\d"


class Templates:
    """Reads the messages back out of a templated prompt of one turn."""

    def __init__(self, render: Render) -> None:
        shapes = [[{"role": role, "content": f"{role.upper()}TEXT"} for role in shape] for shape in _SHAPES]
        texts: list[str] = []
        for messages in shapes:
            with suppress(ValueError):  # Some templates take no system message.
                texts += render({"prompt": messages})
        for messages in shapes:
            chat = "".join(map(_CHATML.format_map, messages)) + "<|im_start|>assistant\n"
            texts += [chat, re.sub(r"<\|\w+\|>", "", chat)]
        # Without fixed text between or around the messages, any prompt would fit.
        forms = [_SLOT.split(text) for text in texts if "USERTEXT" in text and "TEXTUSER" not in text]
        self._forms = [form for form in forms if "".join(form[::2]).strip()]
        # Some templates write the day's date. The words before it tell it from a date in a message.
        dated = re.search(rf"([\w :']{{1,12}}?)({_DATE})", texts[0])
        self._date = re.compile(rf"{re.escape(dated[1])}(?:{_DATE})") if dated else None
        self._today = dated[0] if dated else ""

    def dated(self, text: str, like: str = "") -> str:
        """`text` with the template's date as `like` has it, or else as it is today."""
        if self._date is None:
            return text
        return self._date.sub(found[0] if (found := self._date.search(like)) else self._today, text, count=1)

    def messages(self, recorded: str) -> Prompt:
        """The messages, or `recorded` if it fits no template."""
        text = self.dated(recorded)
        for form in self._forms:
            if not (text.startswith(form[0]) and text.endswith(form[-1])):
                continue
            inner = text[len(form[0]) : len(text) - len(form[-1])]
            if len(contents := inner.split(form[2], 1) if len(form) > 3 else [inner]) == len(form) // 2:
                pairs = zip(form[1::2], contents, strict=True)
                return [{"role": role.lower(), "content": content} for role, content in pairs]
        return recorded


class RowIndex:
    """Finds a dataset's row by its prompt: as written, or else whatever its system message, case and spacing."""

    def __init__(self, rows: Iterable[Row], question_column: str | None, render: Render | None) -> None:
        self._rows: dict[int, int] = {}
        self.is_chat: bool | None = None
        for index, row in enumerate(rows):
            if isinstance(prompt := row.get("prompt"), str | list):
                self.is_chat = isinstance(prompt, list)
                forms: list[Prompt] = [prompt]
                if isinstance(bare := row.get(question_column or ""), str):
                    forms.append(bare)
                if render and isinstance(prompt, list) and (len(prompt) > 2 or row.get(TOOLS_COLUMN)):
                    forms += render(row)  # `Templates` cannot read these back.
                for key in _keys(forms):
                    self._rows.setdefault(key, index)

    def find(self, *forms: Prompt) -> int | None:
        return next((self._rows[key] for key in _keys(forms) if key in self._rows), None) if self._rows else None


def _keys(forms: Iterable[Prompt]) -> Iterator[int]:
    yield from (
        hash(repr(each if isinstance(each, str) else [sorted(turn.items()) for turn in each])) for each in forms
    )
    yield from (hash((question(each),)) for each in forms)
