"""A dump's groups as this run sees them: which are trained on, and each one's rows, tokens and scores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from torch import Tensor

from ....data.columns import ANSWER_COLUMNS
from ....data.held_out import question
from ....data.prompts import Prompt
from ....data.recorded.dump import Dump, StoredCompletion
from ....rewards.inspection import TRL_ARGUMENTS
from ....rewards.stored import STORED_SCORES
from ....rewards.text import Turns
from ....transcripts import transcript
from ...attach.adapter import SamplingView, dataset_columns
from ...setup import Setup
from ..row_prompts import RowPrompts
from ..scoring import Scoring
from ..tags import with_tags
from .completions import Tokens, has_tool_output
from .phrases import Phrases
from .prompts import Row, RowIndex, Templates
from .stored import lacking_columns, with_stored

_MEASURED = 2000  # Completions, to find the dump's own limit on length.


@dataclass(frozen=True)
class Completion:
    row: dict[str, object]
    text: Turns
    prompt_ids: list[int]
    ids: list[int]  # All that was recorded, with the end token if it finished.
    truncated: bool


class Groups:
    def __init__(self, trl: SamplingView, dump: Dump, setup: Setup, warn: Callable[[str], None]) -> None:
        self._warn, task_column = warn, setup.options.task_column
        self._trl, self._dump, self._dataset, self._row_prompts = trl, dump, trl.train_dataset, RowPrompts(trl)
        self._has_template = bool(trl.chat_template or trl.tokenizer.chat_template)
        self._templates = Templates(self._render) if self._has_template else None
        self._index = self._index_of(self._dataset)
        self._is_chat = self._index.is_chat
        self.rewards = with_stored(dump, setup.rewards)
        self.scoring = Scoring(trl, self.rewards, task_column)
        self._lacking = lacking_columns(dump, setup.rewards, task_column)
        self._held_out = np.zeros(len(dump.sizes), dtype=bool)
        self._unmatched = np.zeros_like(self._held_out)
        self._flattened = np.zeros_like(self._held_out)
        self._tokens = Tokens(trl, self._has_template, warn)
        flattens = dump.flattens and isinstance(dump.prompt(0), str)
        for group in range(len(dump.sizes)) if not dump.is_own else ():
            turns = [each.turn for each in dump.samples(group)]
            self._flattened[group] = any(
                has_tool_output(each) or (flattens and self._tokens.has_other_turns(each)) for each in turns
            )
        some = np.random.default_rng(0).permutation(len(dump.sizes))
        self._tokens.find_limit(islice((each for group in some for each in dump.samples(group)), _MEASURED))
        if self._lacking:
            self._unmatched[:] = [self._index.find(*forms) is None for forms in self._all_prompts()]

    def hold_out(self, rows: Iterable[Row]) -> None:
        index = self._index_of(rows := list(rows))
        self._is_chat = index.is_chat if self._is_chat is None else self._is_chat
        # A held-out question may lie within a template that cannot be read back, or a bare one within a held-out
        # prompt whose `prompt_template` has replaced the column.
        column = self._dump.question_column
        chats = [row.get("prompt") for row in rows if column in (None, "prompt")]
        asked = {question(prompt) for prompt in chats if isinstance(prompt, list)}
        questions, bare = Phrases(asked), dict[str, list[int]]()
        for group, (recorded, restored) in enumerate(self._all_prompts()):
            text = question(restored) if asked and isinstance(restored, str) else ""
            if text and column:
                bare.setdefault(text, []).append(group)
            within = not column and any(questions.within(text))
            self._held_out[group] |= within or index.find(recorded, restored) is not None
        phrases = Phrases(bare)
        for text in {text for each in asked for text in phrases.within(each)}:
            self._held_out[bare[text]] = True

    def choose(self) -> tuple[np.ndarray, list[str]]:
        """The groups to train on, and why the others are left out."""
        lacking = ", ".join(map(repr, self._lacking))
        reasons = {
            "have a held-out prompt": self._held_out,
            "have a completion of several turns, whose text does not say which tokens the model wrote": self._flattened,
            "have one completion": self._dump.sizes == 1,
            f"have a prompt that is not in the dataset, which alone has the column {lacking}": self._unmatched,
        }
        kept, notes = np.ones_like(self._held_out), []
        for reason, applies in reasons.items():
            if count := int(np.count_nonzero(applies & kept)):
                notes.append(f"{count} of the {len(kept)} recorded groups {reason}, and are left out.")
            kept &= ~applies
        if (limit := self._tokens.dump_limit) and limit != self._trl.args.max_completion_length:
            notes.append(f"The dump seems to be recorded with a limit of {limit} tokens, so those count as cut off.")
        if not kept.any():
            raise ValueError(f"{self._dump.name} leaves nothing to train on. {' '.join(notes)}")
        return np.flatnonzero(kept), notes

    def load(self, group: int) -> list[Completion]:
        samples = list(self._dump.samples(group))
        recorded = samples[0].prompt
        prompt = self._restored(recorded)
        found = self._index.find(self._today(recorded), prompt)
        known: Row = {} if found is None else self._dataset[found]
        # A recipe's data keys may have chosen the answers, and worded the prompt.
        chosen = {name: known[name] for name in ("prompt", *ANSWER_COLUMNS) if known.get(name) is not None}
        if isinstance(recorded, list) or found is None:
            chosen["prompt"] = self._as_question(prompt)
        if isinstance(chosen["prompt"], str) and found is None and self._expects_chat:
            self._warn(
                "Some recorded prompts are text that fits neither this model's chat template nor a prompt of the "
                "dataset. They are sent as they stand, though they may have lost their special tokens."
            )
        fallback = {**dict.fromkeys([*self._dump.columns, *dataset_columns(self._dataset)]), **known}
        rows = [
            {**fallback, **sample.columns, **chosen, STORED_SCORES: partial(self._stored, group, place)}
            for place, sample in enumerate(samples)
        ]
        rows = [{name: cell for name, cell in row.items() if name not in TRL_ARGUMENTS} for row in rows]
        prompt_ids = self._dated(self._prompt_ids(rows[0]), recorded)
        return [self._completion(row, sample, prompt_ids) for row, sample in zip(rows, samples, strict=True)]

    def score(self, completions: Sequence[Completion]) -> Tensor:
        """[completions, rewards]. Each rank scores its share."""
        trl = self._trl
        padded = [*completions, *completions[-1:] * (-len(completions) % trl.accelerator.num_processes)]
        own = padded[trl.own_rows(len(padded))]
        rows, ids = [each.row for each in own], [each.ids for each in own]
        texts = with_tags(trl, [each.text for each in own], [each.prompt_ids for each in own], ids)
        return self.scoring.score(rows, [row["prompt"] for row in rows], texts, ids).rewards[: len(completions)].cpu()

    def _stored(self, group: int, place: int, name: str) -> float | None:
        if (column := self._dump.find_score(name)) is None:
            raise ValueError(f"{self._dump.name} has no scores named {name!r}.")
        return None if np.isnan(score := self._dump.score(column, group, place)) else score

    def _completion(self, row: dict[str, object], sample: StoredCompletion, prompt_ids: list[int]) -> Completion:
        ids, truncated, turn = self._tokens.written(row["prompt"], prompt_ids, sample)
        return Completion(
            row, transcript([turn]) if isinstance(row["prompt"], str) else [turn], prompt_ids, ids, truncated
        )

    def _dated(self, ids: list[int], recorded: Prompt) -> list[int]:
        """The prompt with the date that the model was told, where the template writes today's."""
        if not self._templates or not isinstance(recorded, str) or self._today(recorded) == recorded:
            return ids
        tokenizer = self._trl.tokenizer
        return tokenizer.encode(self._templates.dated(tokenizer.decode(ids), recorded), add_special_tokens=False)

    def _today(self, prompt: Prompt) -> Prompt:
        return self._templates.dated(prompt) if self._templates and isinstance(prompt, str) else prompt

    def _prompt_ids(self, row: Row) -> list[int]:
        self._row_prompts.begin([dict(row)])
        (ids,), _, _ = self._row_prompts.tokenize([row["prompt"]])
        return ids

    def _render(self, row: Row) -> list[str]:
        ids = self._prompt_ids(row)
        return [self._trl.tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True)]

    def _restored(self, prompt: Prompt) -> Prompt:
        return self._templates.messages(prompt) if self._templates and isinstance(prompt, str) else prompt

    def _as_question(self, prompt: Prompt) -> Prompt:
        """As in TRL, text in a column named `prompt` is sent as it is, unless the run's own prompts are messages."""
        column = self._dump.question_column
        is_chat = self._has_template and column != "prompt" if self._is_chat is None else self._is_chat
        return [{"role": "user", "content": prompt}] if column and is_chat and isinstance(prompt, str) else prompt

    @property
    def _expects_chat(self) -> bool:
        """verl, whose dumps have `gts`, puts every prompt into a template."""
        return self._has_template and "gts" in self._dump.columns if self._is_chat is None else self._is_chat

    def _all_prompts(self) -> Iterable[tuple[Prompt, Prompt]]:
        for group in range(len(self._held_out)):
            yield self._today(prompt := self._dump.prompt(group)), self._restored(prompt)

    def _index_of(self, rows: Iterable[Mapping[str, object]]) -> RowIndex:
        templated = isinstance(self._dump.prompt(0), str) and not self._dump.question_column
        return RowIndex(rows, self._dump.question_column, self._render if templated else None)
