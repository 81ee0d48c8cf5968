"""Put chat messages into the one form that chat templates take."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from trl_multiadv.data.files import parse_nested
from trl_multiadv.rewards.columns import without_nulls

Message = dict[str, Any]

_ALIASES = {
    "system": ("developer",),
    "user": ("human",),
    "assistant": ("gpt", "chatgpt", "model", "bot", "ai", "function_call"),
    "tool": ("observation", "function", "ipython", "function_response", "tool_response"),
}
_ROLES = {name: role for role, names in _ALIASES.items() for name in (role, *names)}
_TEXT_PARTS = ("text", "input_text", "output_text")


def role_of(message: Mapping[str, Any]) -> str:
    """The standard name of a message's role. One that we do not know stays as it is."""
    return _ROLES.get(message["role"].strip().lower(), message["role"])


def in_standard_form(messages: Sequence[Mapping[str, Any]]) -> list[Message]:
    """With standard roles, text in place of text parts, and each tool call's arguments as an object."""
    result: list[Message] = []
    for given in messages:
        message = _standard(given)
        # Many templates take only one system message.
        if given["role"] == "developer" and result and result[-1]["role"] == "system":
            result[-1]["content"] += f"\n\n{message['content']}"
        else:
            result.append(message)
    return result


def with_arguments_as_text(messages: Sequence[Message]) -> list[Message]:
    """For the few templates, such as DeepSeek-V3's, that take a call's arguments only as JSON."""

    def written(call: Message) -> Message:
        arguments = call["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": text}}

    return [
        each | {"tool_calls": list(map(written, each["tool_calls"]))} if "tool_calls" in each else each
        for each in messages
    ]


def _standard(given: Mapping[str, Any]) -> Message:
    # A table gives every message the keys of all others, and templates test whether a key is present.
    message = {key: value for key, value in given.items() if value is not None}
    content, calls = _as_text(message.get("content", "")), message.pop("tool_calls", None)
    if own := message.pop("function_call", None):  # OpenAI's older form.
        calls = [own]
    if given["role"] == "function_call" and isinstance(content, str) and (parsed := parse_nested(content)):
        content, calls = "", parsed  # ShareGPT's.
    message |= {"role": role_of(given), "content": content}
    calls = parse_nested(calls) or [calls] if isinstance(calls, str) and calls.strip("[] ") else calls
    if not calls or isinstance(calls, str):
        return message
    return message | {"tool_calls": [_call(each) for each in (calls if isinstance(calls, list) else [calls])]}


def _as_text(content: object) -> object:
    """A message with an image keeps its parts."""
    if isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") in _TEXT_PARTS for part in content
    ):
        return "\n".join(part.get("text") or "" for part in content)
    return content


def _call(given: object) -> Message:
    function = (given.get("function") or given) if isinstance(given, dict) else None
    if not isinstance(given, dict) or not isinstance(function, dict) or not function.get("name"):
        raise ValueError(f"a tool call needs a function's name and arguments, unlike {given!r:.80}.")
    arguments = function.get("arguments") or {}
    # Only JSON text can mean a null. In an object, a table may have put it there for another tool's parameter.
    parsed = parse_nested(arguments) if isinstance(arguments, str) else without_nulls(arguments)
    others = {key: value for key, value in given.items() if value is not None and key not in ("name", "arguments")}
    function = {"name": function["name"], "arguments": arguments if parsed is None else parsed}
    return {"type": "function", **others, "function": function}
