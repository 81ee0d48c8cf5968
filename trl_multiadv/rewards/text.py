"""Read completions, in either of TRL's forms."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .reply import Reply

Message = Mapping[str, Any]
Turns = str | Message | Sequence[Message] | None  # A prompt or a completion.

_OPENING_FENCE = re.compile(r"^[^`]*+(`{3,}+) *+([\w+#-]*+)\s*+$")
_OPENING_THINK = re.compile(r"""(?<!["'`])<think>""")  # In quotes it is a string of a program, or a mention.


class Decoded(str):
    """TRL's text of a turn, which also holds what that text leaves out. Only built-in rewards read the rest.

    Any edit of it gives a plain string, which they take as it stands.
    """

    opening: str  # The `<think>` with which the prompt ended, or "".
    tagged: str  # The text with its special tokens.
    reply: Reply | None  # The whole turn, if the model has a parser.

    def __new__(cls, text: str, opening: str = "", tagged: str | None = None, reply: Reply | None = None) -> "Decoded":
        self = super().__new__(cls, text)
        self.opening, self.tagged, self.reply = opening, str(text) if tagged is None else tagged, reply
        return self


def text_of(completion: Turns) -> str:
    """A plain completion, or the last assistant turn of a chat completion, with any model's reasoning in `<think>`."""
    turn = _last_turn(completion)
    if reply := reply_of(turn):
        # Some parsers take prose or code for a call, so the answer stays as it was written wherever it can.
        return reply.parsed.text if reply.has_own_reasoning_tags else reply.written
    return _written(turn)


def spellings_of(completion: Turns) -> list[str]:
    """The texts that a pattern may describe: that of `text_of`, the model's own tokens, and the parts of TRL's turn."""
    turn, texts = _last_turn(completion), [text_of(completion)]
    if not isinstance(content := content_of(turn), Decoded):
        return texts
    has_parts = (reasoning_of(turn) or turn.get("tool_calls")) and not is_thinking(texts[0])
    return [*texts, content.tagged, *([_with_parts(turn, content)] if has_parts else [])]


def reply_of(turn: Message) -> Reply | None:
    content = turn.get("content")
    return content.reply if isinstance(content, Decoded) else None


def _last_turn(completion: Turns) -> Message:
    return next(reversed(assistant_turns(completion)), {})


def assistant_turns(completion: Turns) -> list[Message]:
    return [message for message in messages_of(completion) if message.get("role", "assistant") == "assistant"]


def messages_of(turns: Turns) -> list[Message]:
    """Plain text counts as one message with no role."""
    if turns is None or isinstance(turns, str):
        return [{"content": turns}]
    return [turns] if isinstance(turns, Mapping) else list(turns)


def reasoning_of(turn: Message) -> str:
    """The reasoning that TRL has parsed out of a turn, as it does with some tokenizers."""
    return turn.get("reasoning_content") or turn.get("thinking") or ""


def _written(turn: Message) -> str:
    content = content_of(turn)
    if not isinstance(content, Decoded):
        return _with_parts(turn, content)
    text = opened(content.opening, content.tagged)
    return text if is_thinking(text) else _with_parts(turn, text)


def _with_parts(turn: Message, content: str) -> str:
    """`content`, with the reasoning and tool calls that TRL parsed out of the turn put back."""
    if calls := turn.get("tool_calls"):
        before, tag, response = content.partition("<response>")
        content = "\n".join([before, call_block(calls), tag + response]).strip()
    return f"<think>{reasoning}</think>\n{content}" if (reasoning := reasoning_of(turn)) else content


def call_block(calls: Sequence[Message]) -> str:
    return "\n".join(["<tool_call>", *(_json(call.get("function") or call) for call in calls), "</tool_call>"])


def _json(call: Message) -> str:
    try:
        # A tag inside an argument must not end the block.
        return re.sub("<(?=/?(?:think|tool_call|response)>)", r"\\u003c", json.dumps(call, default=str))
    except (RecursionError, ValueError):
        return "?"  # Too deep, or too long a number: a call that cannot be read.


def content_of(message: Message) -> str:
    content = message.get("content")
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content or ())


def whole_characters(text: str) -> str:
    """Half of a character can be neither tokenized nor sent, so it becomes a question mark."""
    return text.encode(errors="replace").decode()


def after_thinking(text: str) -> str:
    """What follows the last `</think>`. Reasoning that never ends has given no answer, so then it is empty."""
    return "" if is_thinking(text) else text.rpartition("</think>")[2]


def shown_answer(text: str) -> str | None:
    """What a reader sees: only a `<think>` block that opens the turn is reasoning. None if that never ends."""
    if not text.lstrip().startswith("<think>"):
        return text
    _, closing, answer = text.partition("</think>")
    return answer if closing else None


def is_thinking(text: str) -> bool:
    """Whether the text ends inside a `<think>` block."""
    return bool(_OPENING_THINK.search(text.rpartition("</think>")[2]))


def opening_of(prompt: str) -> str:
    """The `<think>` that a prompt ends with, and the space after it; or ""."""
    return prompt[prompt.rindex("<think>") :] if prompt.rstrip().endswith("<think>") else ""


def opened(opening: str, text: str) -> str:
    """The text after the prompt's `<think>`, unless the model wrote that tag again."""
    return text if text.lstrip().startswith("<think>") else opening + text


def with_opening(prompt: Turns, completion: Turns) -> Turns:
    """The completion, marked as reasoning from its start if the prompt ends with `<think>`."""
    asked, messages = messages_of(prompt), messages_of(completion)
    opening = opening_of(text_of(asked[-1:]))  # A user who ends with the tag has not begun the assistant's turn.
    if not opening or not messages or reasoning_of(messages[0]) or reply_of(messages[0]):
        return completion
    content = content_of(messages[0])
    marked = Decoded(content, opening, content.tagged if isinstance(content, Decoded) else None)
    return marked if isinstance(completion, str) else [{**messages[0], "content": marked}, *messages[1:]]


def last_block(text: str, tag: str) -> str | None:
    """The inside of the last complete `<tag>...</tag>`."""
    head, closing, _ = text.rpartition(f"</{tag}>")
    _, opening, inside = head.rpartition(f"<{tag}>")
    return inside.partition(f"</{tag}>")[0] if opening and closing else None


def fenced_blocks(text: str) -> list[tuple[str, str]]:
    """The language, in lower case, and the body of each closed Markdown code block."""
    blocks = []
    fence, language, body = "", "", list[str]()
    for line in text.replace("\r\n", "\n").split("\n"):
        if not fence:
            # Models often open a block at the end of a line of prose, and close it at the end of a line of code.
            if opening := _OPENING_FENCE.search(line):
                fence, language, body = opening[1], opening[2].lower(), []
        elif line.rstrip().removesuffix("</answer>").endswith(fence):
            body.append(line.rstrip().removesuffix("</answer>").rstrip("`"))
            blocks.append((language, _dedented(body)))
            fence = ""
        else:
            body.append(line)
    return blocks


def _dedented(lines: list[str]) -> str:
    """As `textwrap.dedent`, which compiles the margin as a regular expression and so takes seconds on a long one."""
    lines = [line if line.strip(" \t") else "" for line in lines]
    indents = [line.removesuffix(line.lstrip(" \t")) for line in lines if line]
    margin = os.path.commonprefix(indents)  # noqa: RUF071 (they are not paths)
    return "\n".join(line[len(margin) :] for line in lines)
