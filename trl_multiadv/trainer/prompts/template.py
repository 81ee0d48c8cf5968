"""Check that the chat template gives the model all of a prompt: each message, tool call and tool."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from trl.data_utils import prepare_multimodal_messages

from ...data.messages import Message, in_standard_form, with_arguments_as_text
from ...data.tools import TEMPLATE_COLUMN, TOOLS_COLUMN, Tools, template_options_of, tools_of
from ...transcripts import transcript
from ..attach.libraries import Tokenizer
from ..attach.prefill import PREFILL_KEY, template_options

# What a template raises for input that it was not written for.
_FAILURES = (TemplateError, TypeError, ValueError, LookupError, AttributeError)
_OPENING = 40  # Characters: enough for what a template adds after it has opened the assistant's turn.
_TRL_OPTIONS = (
    PREFILL_KEY,
    "add_generation_prompt",
    "chat_template",
    "conversation",
    "return_dict",
    "tokenize",
    "tools",
)


class ChatTemplate:
    """Templates quote and trim text, so a prompt is tried with a marker in place of each text.

    Prompts with the same roles, tools and options then look alike, and only the first of them is rendered.
    """

    def __init__(self, tokenizer: Tokenizer, options: object, in_parts: bool = False) -> None:
        """`in_parts` says that the model has a processor, for which TRL turns each text into a list of parts."""
        self._tokenizer, self._in_parts = tokenizer, in_parts
        self._options = dict(options) if isinstance(options, Mapping) else {}
        self._as_text: dict[int, bool] = {}  # For each kind of prompt that has passed.

    def readable(self, prompt: object, tools: Tools, own: Mapping[str, object]) -> object:
        """`prompt` in the form that the template writes whole, given its row's tools and `own` options."""
        if isinstance(prompt, str):
            if own or _unnamed(tools, prompt):
                column = TEMPLATE_COLUMN if own else TOOLS_COLUMN
                raise ValueError(f"only a chat template reads the column {column!r}, and the prompt is plain text.")
            return prompt
        if not isinstance(prompt, list) or not prompt or not self._tokenizer.chat_template:
            return prompt
        if fixed := [name for name in own if name in _TRL_OPTIONS]:
            raise ValueError(f"the column {TEMPLATE_COLUMN!r} cannot set {fixed[0]!r} for one row.")
        messages = in_standard_form(prompt)
        self._refuse_templated(messages)
        marked, markers = _marked(messages)
        markers |= {name: f"the tool {name!r}" for name in _unnamed(tools, transcript(messages))}
        if (kind := hash(repr((marked, markers, tools, own)))) not in self._as_text:
            fault = self._fault(marked, markers, tools, own)
            if fault and self._fault(with_arguments_as_text(marked), markers, tools, own):
                raise ValueError(fault)
            self._as_text[kind] = bool(fault)
        return with_arguments_as_text(messages) if self._as_text[kind] else messages

    def readable_row(self, row: Mapping[str, object], runs_tools: bool) -> tuple[object, Tools, dict[str, Any]]:
        """A row's prompt, tools and options. Tools that TRL runs take the place of the row's."""
        tools = [] if runs_tools else tools_of(row.get(TOOLS_COLUMN)) or []
        own = template_options_of(row.get(TEMPLATE_COLUMN))
        return self.readable(row["prompt"], tools, own), tools, own

    def render(
        self, messages: list[Message], tools: Sequence[object], own: Mapping[str, object], closed: bool = False
    ) -> str:
        """With `closed`, the last message is the assistant's whole turn."""
        options = template_options({**self._options, **own}, messages)
        options |= {"add_generation_prompt": False, PREFILL_KEY: False} if closed else {}
        with suppress(ValueError):  # Images are not at hand here, and their placeholders are parts already.
            messages = prepare_multimodal_messages(messages) if self._in_parts else messages
        return self._tokenizer.apply_chat_template(messages, tools=list(tools) or None, tokenize=False, **options)

    def _fault(
        self, marked: list[Message], markers: Mapping[str, str], tools: Tools, own: Mapping[str, object]
    ) -> str | None:
        try:
            text = self.render(marked, tools, own)
        except _FAILURES as error:
            roles = ", ".join(each["role"] for each in marked)
            return f"the model's chat template refuses messages with the roles {roles}: {str(error).rstrip('.!')}."
        lost = next((what for marker, what in markers.items() if marker not in text), None)
        if lost is None:
            return None
        remedy = "Put it into a message that the template writes"
        if lost.startswith("the tool "):
            remedy = "Name the column in prompt_template, rename it if only a reward reads it"
        return (
            f"the model's chat template leaves out {lost}. {remedy}, or take a model whose template has a place for it."
        )

    def _refuse_templated(self, messages: list[Message]) -> None:
        start, between = self._frame
        text = messages[-1]["content"]
        if not (between and isinstance(text, str) and between in text):
            return
        if text.startswith(start) or len(text.rpartition(between)[2]) <= _OPENING:
            raise ValueError(
                "its text is already in the model's chat template, which would be applied twice. Give it as plain "
                "text: in a recipe, set prompt_format: plain."
            )

    @cached_property
    def _frame(self) -> tuple[str, str]:
        """How the template begins, and what it puts between a question and its answer, if that is no mere word."""
        asked, answered = {"role": "user", "content": "QUESTION"}, {"role": "assistant", "content": "ANSWER"}
        with suppress(*_FAILURES):
            texts = [self.render(each, (), {}).partition("QUESTION") for each in ([asked], [asked, answered, asked])]
            between = os.path.commonprefix([after for *_, after in texts]).strip()  # noqa: RUF071 (they are not paths)
            if "<" in between or "[" in between:
                return texts[0][0][:5] or between, between
        return "", ""


def _marked(messages: list[Message]) -> tuple[list[Message], dict[str, str]]:
    """The messages with a marker for each text, and what each marker stands for."""
    markers: dict[str, str] = {}

    def mark(what: str) -> str:
        markers[marker := f"MARK{len(markers)}X"] = what
        return marker

    def content(given: Any, what: str) -> object:
        if isinstance(given, list) and all(isinstance(part, dict) and "type" in part for part in given):
            parts: list[Message] = given
            return [{"type": part["type"]} | ({"text": mark(what)} if part.get("text") else {}) for part in parts]
        return mark(what) if str(given).strip() else ""

    def calls(given: list[Message], what: str) -> Iterator[Message]:
        for call in given:
            arguments: object = {"x": mark(f"the call in {what}")}
            if isinstance(call["function"]["arguments"], str):  # It is not JSON.
                arguments = json.dumps(arguments)
            yield {**_blank(call), "type": "function", "function": {"name": "f", "arguments": arguments}}

    marked = []
    for place, message in enumerate(messages, 1):
        what = f"message {place}, whose role is {message['role']!r}"
        marked.append(_blank(message) | {"role": message["role"], "content": content(message["content"], what)})
        if "tool_calls" in message:
            marked[-1]["tool_calls"] = list(calls(message["tool_calls"], what))
    return marked, markers


def _blank(fields: Mapping[str, object]) -> Message:
    """Names, ids and reasoning, all alike. Mistral's templates insist on ids of nine characters."""
    return {key: "x" * 9 if isinstance(value, str) else value for key, value in fields.items()}


def _unnamed(tools: Tools, text: str) -> list[str]:
    return [name for tool in tools if (name := str(tool.get("function", tool)["name"])) not in text]
