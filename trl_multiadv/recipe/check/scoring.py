"""Call one reward at a time, on made-up completions."""

from collections import UserList
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from transformers import PreTrainedTokenizerBase

from ...data.tools import TOOLS_COLUMN, Tools, tools_of
from ...rewards.scorer import Result
from ...rewards.spec import RewardSpec
from ...trainer.for_recipes import MultiAdvTrainer, TagReader
from .own_format import Call, WrittenCall, write_call

Row = dict[str, Any]


class Bench:
    """Scores text as if the model had written it."""

    def __init__(self, trainer: MultiAdvTrainer) -> None:
        self._trainer = trainer
        self._processor: PreTrainedTokenizerBase = trainer.processing_class

    def attempt(self, reward: RewardSpec, batch: Mapping[str, Any], where: str) -> Result:
        return self._trainer.scoring.attempt(reward, batch, where)

    def count_tokens(self, text: str) -> int:
        return len(self._ids(text))

    def filler(self, tokens: int) -> str:
        """Text without meaning that is about `tokens` long, with its end token."""
        return self._trainer.text_tokenizer.decode(self._ids("and so " * tokens)[: tokens - 1])

    def score(
        self, reward: RewardSpec, rows: Sequence[Row], texts: Sequence[str], where: str
    ) -> tuple[np.ndarray, str | None]:
        """A score or NaN for each row's text, and the error if there was one."""
        return self._score(reward, self._batch(rows, texts), where)

    def write_call(self, row: Row, call: Call) -> WrittenCall | None:
        """The call as the model would write it after the row's prompt. None if its chat template writes no calls."""
        trainer = self._trainer
        options: dict[str, object] = {"chat_template": trainer.chat_template, "tools": _tools(row) or None}
        options.update(cast(dict[str, object], trainer.chat_template_kwargs))  # TRL has parsed it, if it was text.
        render = partial(self._processor.apply_chat_template, tokenize=False, **options)
        return write_call(render, row["prompt"], call)

    def score_written(self, reward: RewardSpec, rows: Sequence[Row], turns: Sequence[WrittenCall]) -> np.ndarray:
        """As `score`, for turns with the model's special tokens, which are read just as in training."""
        tokenizer, stops = self._trainer.text_tokenizer, self._trainer.eos_token_ids
        reader = TagReader(tokenizer, stops, self._processor.chat_template)
        ids = [self._ids(turn.text) for turn in turns]
        ids = [each[: 1 + [token in stops for token in each].index(True)] for each in ids]
        batch = self._batch(rows, [tokenizer.decode(each, skip_special_tokens=True) for each in ids])
        prompts = [tokenizer.encode(turn.prompt, add_special_tokens=False) for turn in turns]
        read = list(map(reader.read, batch["completions"], prompts, ids, map(_tools, rows)))
        return self._score(reward, batch | {"completions": read, "completion_ids": ids}, "the references")[0]

    def offers_tools(self, row: Row) -> bool:
        return bool(self._trainer.tools or _tools(row))

    def _score(self, reward: RewardSpec, batch: Mapping[str, Any], where: str) -> tuple[np.ndarray, str | None]:
        values, error, _ = self.attempt(reward, batch, where)
        # Rounded as TRL rounds the sample's scores, with which these are compared.
        scores = np.array([np.nan if value is None else float(value) for value in values], np.float32)
        return scores.astype(float), str(error) if error else None

    def columns_read(self, reward: RewardSpec, rows: Sequence[Row], texts: Sequence[str]) -> list[str]:
        """The columns that the reward looks into. Its signature may name more, or take them from **kwargs."""
        columns = {key: _Noticing(row[key] for row in rows) for key in rows[0] if key != "prompt"}
        self.attempt(replace(reward, gates=(), tasks=None), self._batch(rows, texts) | columns, "a trial")
        return [key for key, cells in columns.items() if cells.was_read]

    def _ids(self, text: str) -> list[int]:
        return [*self._trainer.text_tokenizer.encode(text, add_special_tokens=False), self._trainer.eos_token_ids[0]]

    def _batch(self, rows: Sequence[Row], texts: Sequence[str]) -> dict[str, Any]:
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        prompts = columns.pop("prompt")
        is_chat = not isinstance(prompts[0], str)
        return columns | {
            "prompts": prompts,
            "completions": [[{"role": "assistant", "content": text}] if is_chat else text for text in texts],
            "completion_ids": list(map(self._ids, texts)),
            "trainer_state": self._trainer.state,
            "log_extra": _ignore,
            "log_metric": _ignore,
        }


class _Noticing(UserList[object]):
    was_read = False

    def __getitem__(self, index: Any) -> Any:
        self.was_read = True
        return self.data[index]


def _tools(row: Row) -> Tools:
    return tools_of(row.get(TOOLS_COLUMN)) or []


def _ignore(*_: object, **__: object) -> None:
    """Stands in for TRL's `log_extra` and `log_metric`."""
