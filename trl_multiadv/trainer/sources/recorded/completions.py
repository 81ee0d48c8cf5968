"""Turn a recorded completion into the tokens that the model wrote, and no others."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from jinja2 import TemplateError

from ....data.recorded.dump import StoredCompletion, Turn
from ....transcripts import transcript
from ...attach.adapter import TextView

_OPENING = re.compile(r"<think>\s*(</think>\s*)?\Z")
_PROMPT_END = 32  # Tokens: enough for an opening, even at one a character.
_ASKED: Turn = {"role": "user", "content": "?"}
_ANSWERED: Turn = {"role": "assistant", "content": "ANSWER"}
_CALLED: Turn = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": {"name": "SLOT", "arguments": {"x": "ANSWER"}}}],
}
_LATER_TURNS: tuple[tuple[Turn, Turn], ...] = (
    (_ANSWERED, {"role": "user", "content": "SLOT"}),
    (_CALLED, {"role": "tool", "name": "SLOT", "content": "SLOT"}),
)
# Another model may have written the dump. These are the turns of ChatML and of Llama, without their special tokens.
_COMMON_TURNS = (("\nuser\n", "\nassistant\n"), ("<tool_response>", "</tool_response>"), ("ipython\n\n", "assistant\n"))
# Agents also have tags of their own: a known one for a tool's output, or any block between a call and more text.
_TOOL_OUTPUT = re.compile(
    r"<(information|observation|documents|interpreter|(tool|function|search|execution|code)_(output|results?))>"
    r"|</(search|query|tool|tool_call|call|code|python|sql|action)>\s{0,8}<(?!think|answer|response|\4)\w{1,30}>"
)
_FEWEST_CUT, _SHORTEST_LIMIT = 2, 8


class Written(NamedTuple):
    ids: list[int]  # With the end token if it finished.
    truncated: bool
    turn: Turn  # As the rewards get it.


class Tokens:
    def __init__(self, trl: TextView, has_template: bool, warn: Callable[[str], None]) -> None:
        self._trl, self._has_template, self._warn = trl, has_template, warn
        self.dump_limit: int | None = None

    def find_limit(self, samples: Iterable[StoredCompletion]) -> None:
        """The limit under which a dump was recorded, if several completions have the top length and end anyhow."""
        texts = (transcript([each.turn]) for each in samples if each.truncated is None)
        encoded = [self._trl.tokenizer.encode(text, add_special_tokens=False) for text in texts]
        endings: dict[int, list[int]] = {}
        for ids in filter(None, encoded):
            endings.setdefault(len(ids), []).append(ids[-1])
        if not endings:
            return
        top = max(endings)  # Tokenizing again can add a token or two.
        limit = max((size for size in endings if _is_near(size, top)), key=lambda size: len(endings[size]))
        last = [self._trl.tokenizer.decode([token]).strip() for token in endings[limit][:20]]
        # Finished answers of one length end alike, or in the digits of a number.
        varied = len({text for text in last if not text.isdigit()})
        if limit >= _SHORTEST_LIMIT and varied >= max(_FEWEST_CUT, len(last) / 2):
            self.dump_limit = limit

    def written(self, prompt: object, prompt_ids: list[int], sample: StoredCompletion) -> Written:
        trl, turn, truncated = self._trl, sample.turn, sample.truncated
        found = _OPENING.search(trl.tokenizer.decode(prompt_ids[-_PROMPT_END:]))
        opening, parsed = found[0] if found else "", bool(turn.keys() - {"role", "content"})
        text = self._rendered(prompt, opening, turn) if parsed and isinstance(prompt, list) else None
        if text is None and turn.get("tool_calls"):
            self._warn("Some recorded tool calls cannot be written without a chat template, and are not trained on.")
            return Written([], True, turn)
        if is_raw := text is None:
            # ms-swift, and tables from a server, repeat the `<think>` that the template wrote.
            text = transcript([turn])
            text = text.removeprefix(opening if text.startswith(opening) else opening.strip())
        # A parser reports unfinished reasoning just as it does finished, but then no answer follows.
        reasoning = str(turn.get("reasoning_content") or turn.get("thinking") or "").strip()
        if reasoning and not (turn["content"] or turn.get("tool_calls")) and truncated is not False:
            text, truncated = "".join(text.rpartition(reasoning)[:2]), True
        ids = trl.tokenizer.encode(text, add_special_tokens=False)
        end = next((place for place, token in enumerate(ids) if token in trl.eos_token_ids), None)
        if end is not None and is_raw:  # The model's own.
            return Written(
                ids[: end + 1], False, turn if parsed else turn | {"content": trl.tokenizer.decode(ids[:end])}
            )
        own = ids[:end]
        # Where the dump does not say, a completion of just the length allowed was cut off.
        at_limit = len(own) == trl.args.max_completion_length or _is_near(len(own), self.dump_limit)
        if truncated or (truncated is None and at_limit):
            return Written(own, True, turn)
        last = trl.eos_token_ids[0] if isinstance(prompt, str) else self._end_of_turn
        return Written([*own, last if end is None else ids[end]], False, turn)

    def has_other_turns(self, turn: Turn) -> bool:
        """Whether the text holds a message of a tool or a user, as when an agent's turns are decoded all together."""
        return isinstance(text := turn["content"], str) and any(_in_order(each, text) for each in self._other_turns)

    def _rendered(self, prompt: list[object], opening: str, turn: Turn) -> str | None:
        """TRL parses reasoning and tool calls out of the text. The template knows how this model writes them."""
        asked, whole = self._trl.chat_text(prompt, True), self._trl.chat_text([*prompt, turn], False)
        if whole.startswith(asked):
            return whole.removeprefix(asked)
        if not whole.startswith(before := asked.removesuffix(opening)):
            return None
        # The template opens the reasoning of a new turn, but leaves it out of a finished one.
        reasoning = turn.get("reasoning_content") if "</think>" not in opening else None
        return (f"{reasoning}\n</think>\n\n" if reasoning else "") + whole.removeprefix(before)

    @cached_property
    def _end_of_turn(self) -> int:
        """Of the tokens that stop generation, the one that the template puts after an answer."""
        trl = self._trl
        after = trl.tokenizer.encode(self._after_answer([_ANSWERED], False), add_special_tokens=False)
        return next((token for token in after if token in trl.eos_token_ids), trl.eos_token_ids[0])

    @cached_property
    def _other_turns(self) -> set[tuple[str, ...]]:
        """The pieces of fixed text around another's message, up to the start of the next reply."""
        return {*_COMMON_TURNS, *(self._template_turns() if self._has_template else ())}

    def _template_turns(self) -> Iterator[tuple[str, ...]]:
        tokenizer = self._trl.tokenizer
        for reply, other in _LATER_TURNS:
            with suppress(TemplateError, TypeError):  # Some templates know nothing of tools.
                texts = [self._after_answer([reply], False), self._after_answer([reply, other], True)]
                added = _OPENING.sub("", texts[1].removeprefix(os.path.commonprefix(texts)))  # noqa: RUF071
                plain = tokenizer.decode(tokenizer.encode(added, add_special_tokens=False), skip_special_tokens=True)
                # The quotes that a template puts around text are missing around a number.
                pieces = tuple(piece.strip('"') for piece in plain.split("SLOT"))
                # A mere word, such as gpt-oss's "user", occurs in any reply.
                if len(pieces) > 1 and pieces[0].strip() and not pieces[0].strip(" ").isalpha():
                    yield pieces

    def _after_answer(self, turns: list[Turn], opens_turn: bool) -> str:
        _, answer, after = self._trl.chat_text([_ASKED, *turns], opens_turn).rpartition("ANSWER")
        return after if answer else ""


def has_tool_output(turn: Turn) -> bool:
    return isinstance(text := turn["content"], str) and bool(_TOOL_OUTPUT.search(text))


def _is_near(length: int, limit: int | None) -> bool:
    return limit is not None and abs(length - limit) <= limit // 32


def _in_order(pieces: tuple[str, ...], text: str) -> bool:
    place = 0
    for piece in pieces:
        if (place := text.find(piece, place)) < 0:
            return False
        place += len(piece)
    return True
