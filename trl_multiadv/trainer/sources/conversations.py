"""Play conversations through TRL's `rollout_func`. Sampled tokens are only ever appended to, never tokenised again."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from accelerate.utils import gather_object

from ...conversations.protocol import Factory, Partners
from ...data.tools import TEMPLATE_COLUMN, template_options_of
from ...rewards.conversation import TURN_SCORES
from ...rewards.text import Message, Turns, content_of, messages_of, shown_answer, text_of, whole_characters
from ..attach.adapter import SamplingView, Tokenized
from ..prompts.template import ChatTemplate
from ..rollout import Inputs
from ..setup import OwnOptions
from .tags import TagReader

MAX_TURNS, MAX_STEP_SECONDS = 8, 300.0
_SAID, _HEARD = "MARKSAIDX", "MARKHEARDX"


@dataclass
class Played:
    row: Mapping[str, object]
    prompt: Turns
    prompt_ids: list[int]
    ids: list[int] = field(default_factory=list)
    own: list[int] = field(default_factory=list)  # 1 where the model wrote the token.
    logprobs: list[float] = field(default_factory=list)
    transcript: list[Message] = field(default_factory=list)
    scores: list[dict[str, float]] = field(default_factory=list)  # For each of the model's turns.

    def add(self, ids: list[int], is_own: bool, logprobs: list[float] | None = None) -> None:
        self.ids += ids
        self.own += [int(is_own)] * len(ids)
        self.logprobs += (logprobs or [0.0] * len(ids))[: len(ids)]

    @property
    def own_ids(self) -> list[int]:
        return list(compress(self.ids, self.own))


class Conversations:
    def __init__(
        self,
        trl: SamplingView,
        factory: Factory,
        options: OwnOptions,
        template: ChatTemplate,
        tokenize: Callable[[list[object]], Tokenized],
        is_finished: Callable[[list[int]], bool],
    ) -> None:
        self._trl, self._factory, self._template, self._tokenize = trl, factory, template, tokenize
        self._is_finished, self._turns = is_finished, options.max_turns or MAX_TURNS
        self._seconds = options.max_step_seconds or MAX_STEP_SECONDS
        self.rows: Inputs = []  # TRL hands on only the prompts.
        self.played: list[Played] = []

    def __call__(self, prompts: list[Turns], trainer: object) -> dict[str, object]:
        trl, partners = self._trl, Partners(self._factory, self.rows, self._seconds)
        seeds = [self._seed(at, row) for at, row in enumerate(self.rows, trl.args.process_index * len(self.rows))]
        try:
            prompts = list(map(_with_text, prompts, _on_all_ranks(lambda: partners.reset(seeds))[0]))
            self.played = played = list(map(Played, self.rows, prompts, self._tokenize(list(prompts))[0]))
            going, most = dict(enumerate(played)), len(played)
            while most:
                replies = self._speak(going, most)
                going, most = _on_all_ranks(lambda: self._listen(partners, replies))  # noqa: B023
        finally:
            partners.close()
        return {
            "prompt_ids": [each.prompt_ids for each in played],
            "completion_ids": [each.ids for each in played],
            "logprobs": [each.logprobs for each in played] if trl.use_vllm else None,
            "env_mask": [each.own for each in played],
            TURN_SCORES: [each.scores for each in played],
        }

    def _seed(self, place: int, row: Mapping[str, object]) -> int:
        """A group's, on any rank. Held out, a row keeps its seed, so that two models face the same task."""
        trl = self._trl
        group = (trl.state.global_step, place // (trl.args.num_generations or 1)) if trl.training else None
        return zlib.crc32(ascii((trl.args.seed, group, row)).encode()) % 2**31

    def _speak(self, going: Mapping[int, Played], most: int) -> dict[int, str]:
        """One turn of each. `most` is the largest number on any rank. A reply that is cut off is a move too."""
        trl, replies = self._trl, {}
        histories = [each.prompt_ids + each.ids for each in going.values()]
        if trl.use_vllm or trl.is_fsdp_enabled or trl.zero_stage == 3:  # Generating is a collective call.
            histories += [self.played[0].prompt_ids] * (most - len(histories))
        if not histories:
            return {}
        ids, logprobs = trl.generate_turn(histories, max(map(self._room, going.values()), default=1))
        reader = TagReader(trl.tokenizer, trl.eos_token_ids, trl.own_chat_template)
        for place, (at, each) in enumerate(going.items()):
            each.add(own := ids[place][: self._room(each)], True, logprobs[place] if logprobs else None)
            turn = {"role": "assistant", "content": trl.tokenizer.decode(own, skip_special_tokens=True)}
            each.transcript += messages_of(reader.read([turn], histories[place], own, []))
            each.scores.append({})
            replies[at] = (shown_answer(text_of(each.transcript)) or "").strip()
        return replies

    def _listen(self, partners: Partners, replies: Mapping[int, str]) -> dict[int, Played]:
        """Returns the conversations that go on."""
        going = {}
        for at, step in zip(replies, partners.step(replies), strict=True):
            each = self.played[at]
            each.scores[-1] = step.scores
            if step.text or not step.terminated:
                each.transcript.append({"role": "user", "content": step.text})
            if step.terminated or not self._is_finished(each.ids):
                continue
            between = self._between(each, whole_characters(step.text))
            if step.truncated or len(each.scores) == self._turns or len(between) >= self._room(each):
                # TRL knows a completion that was cut off by its last token.
                between = [token for token in between if not self._is_finished([token])][:1]
            else:
                going[at] = each
            each.add(between, False)
        return going

    def _between(self, played: Played, text: str) -> list[int]:
        """The template's tokens from the end of the model's turn to the start of its next, around the other's text."""
        tokenizer, before, after = self._trl.tokenizer, "", "" if text else "\n"
        if not isinstance(played.prompt, str):
            chat = [{"role": role, "content": c} for role, c in (("user", "?"), ("assistant", _SAID), ("user", _HEARD))]
            whole = self._template.render(chat, (), template_options_of(played.row.get(TEMPLATE_COLUMN)))
            before, found, after = whole.partition(_SAID)[2].partition(_HEARD)
            if not found:
                raise ValueError(
                    "The model's chat template leaves out earlier turns, so it cannot hold a conversation."
                )
        if any(special in text for special in tokenizer.added_tokens_encoder):  # The other side writes only text.
            parts = zip((before, text, after), (False, True, False), strict=True)
            ids = [
                t
                for p, plain in parts
                for t in tokenizer.encode(p, add_special_tokens=False, split_special_tokens=plain)
            ]
        else:
            ids = tokenizer.encode(before + text + after, add_special_tokens=False)
        ended = played.ids[-1]  # The model has written its own end of the turn.
        return ids[ids.index(ended) + 1 :] if before and ended in ids[:2] else ids

    def _room(self, played: Played) -> int:
        return (self._trl.args.max_completion_length or 0) - len(played.ids)


def _with_text(prompt: Turns, text: str) -> Turns:
    if not text or prompt is None:
        return prompt
    if isinstance(prompt, str):
        return f"{prompt}\n\n{text}"
    *earlier, last = messages_of(prompt)
    if last["role"] != "user":
        return [*earlier, last, {"role": "user", "content": text}]
    return [*earlier, {**last, "content": f"{content_of(last)}\n\n{text}"}]


def _on_all_ranks(work: Callable[[], Any]) -> tuple[Any, int]:
    """This rank's result, and the length of the longest. If one rank fails, all do, so that none waits for it."""
    try:
        found, outcome = (result := work()), len(result)
    except ValueError as error:
        found, outcome = None, str(error)  # type: ignore[assignment]
    outcomes = gather_object([outcome])
    if fault := next((each for each in outcomes if isinstance(each, str)), None):
        raise ValueError(fault)
    return found, max(outcomes)
