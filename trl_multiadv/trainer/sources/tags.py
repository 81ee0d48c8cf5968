"""Give built-in rewards what TRL's decoding leaves out: special tokens, the template's `<think>`, and the parser."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Protocol

from transformers.utils.chat_parsing.response_templates import load_response_template
from trl.chat_template_utils import add_response_schema, gptoss_template

from ...data.tools import Tools
from ...rewards.reply import Reply, ResponseTemplate
from ...rewards.text import Decoded, Turns, content_of, is_thinking, messages_of, opened, opening_of
from ..attach.adapter import TextView
from ..attach.libraries import Tokenizer

_PROMPT_END = 32  # Tokens: enough for `<think>` and the space after it, even at one a character.
# gpt-oss may name the tool before its channel or after it. TRL's parser takes the first, and the model writes the last.
_HARMONY_CALL = r"to=functions\.(?P<name>[^\s<]+).{0,60}?<\|message\|>"


class _Loaded(Protocol):
    start_anchor_re: re.Pattern[str]


def with_tags(
    trl: TextView,
    completions: Sequence[Turns],
    prompt_ids: Sequence[list[int]],
    completion_ids: Sequence[list[int]],
    tools: Sequence[Tools] = (),
    tool_masks: Sequence[list[int]] | None = None,
) -> list[Turns]:
    """The same completions to any other reader.

    `tools` are each row's own. Without them, a turn keeps its parsed calls, which TRL has run or a dump has stored.
    """
    reader = TagReader(trl.tokenizer, trl.eos_token_ids, trl.own_chat_template)
    restored = []
    for row, (completion, prompt, ids) in enumerate(zip(completions, prompt_ids, completion_ids, strict=True)):
        start = last_turn_start(tool_masks[row] if tool_masks else [])
        restored.append(reader.read(completion, prompt + ids[:start], ids[start:], tools[row] if tools else None))
    return restored


def last_turn_start(mask: list[int]) -> int:
    """`mask` is 1 where the model wrote the token."""
    return len(mask) - mask[::-1].index(0) if 0 in mask else 0


def response_template(tokenizer: Tokenizer, chat_template: object) -> ResponseTemplate | None:
    """The tokenizer's parser, or else the one that TRL has for the chat template."""
    # On the tokenizer itself, it would change what TRL gives to a user's reward, and be saved with the model.
    holder = SimpleNamespace(chat_template=chat_template, response_template=tokenizer.response_template)
    if holder.response_template is None:
        with suppress(ValueError):
            add_response_schema(holder)
    if (template := holder.response_template) == gptoss_template:
        calls = template["fields"]["tool_calls"] | {"open_pattern": _HARMONY_CALL}
        return template | {"fields": template["fields"] | {"tool_calls": calls}}
    return template


class TagReader:
    """For one batch."""

    def __init__(self, tokenizer: Tokenizer, stop_ids: Collection[int], chat_template: object) -> None:
        template = response_template(tokenizer, chat_template)
        self._tokenizer, self._stop_ids, self._template = tokenizer, stop_ids, template
        self._hidden = {*stop_ids, tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.unk_token_id}
        loaded: _Loaded | None = load_response_template(template) if template else None
        self._anchor = loaded.start_anchor_re if loaded else None
        self._decode_prompt = cache(lambda ids: tokenizer.decode(list(ids)))

    def read(self, completion: Turns, prompt: list[int], ids: list[int], tools: Tools | None) -> Turns:
        """`ids` are those of the last turn, and `prompt` is all before it. TRL has parsed and run any earlier turn."""
        *earlier, turn = messages_of(completion)
        if not ids or turn.get("role", "assistant") != "assistant":
            return completion
        decode = self._tokenizer.decode
        content, opening = content_of(turn), opening_of(decode(prompt[-_PROMPT_END:]))
        tagged = decode([token for token in ids if token not in self._hidden])
        plain, written, reply = decode(ids, skip_special_tokens=True), opened(opening, tagged), None
        if self._template and (prefix := self._prefix(prompt)) is not None:
            reply = Reply(self._template, prefix, written, self._stop(ids[-1]), tagged != plain, tools or [])
        # TRL's parser reports unfinished reasoning as finished, or as the answer.
        if not is_thinking(written):
            keeps_calls = tools is None and turn.get("tool_calls")
            if keeps_calls or (reply is None and (content != plain or content == written)):
                return completion
        text = Decoded(content, opening, tagged, reply)
        return text if isinstance(completion, str) else [*earlier, {**turn, "content": text}]

    def _prefix(self, prompt: list[int]) -> str | None:
        """What the prompt holds of the assistant's turn. None if it begins none, as a plain prompt may not."""
        assert self._anchor
        text = self._decode_prompt(tuple(prompt))
        return next((text[anchor.end() :] for anchor in reversed(list(self._anchor.finditer(text)))), None)

    def _stop(self, last: int) -> str:
        """A model may have several end tokens, as Llama does, of which its parser knows only one."""
        known = str(self._template).replace("\\", "")
        stops = [last, *self._stop_ids] if last in self._stop_ids else []
        return next((text for stop in stops if (text := self._tokenizer.decode([stop])) in known), "")
