"""Call one reward at a time, on sampled or made-up completions, and note its time and its failures."""

import asyncio
import inspect
import time
from collections import UserList
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from transformers import PreTrainedTokenizerBase

from ...data.tools import TOOLS_COLUMN, Tools, tools_of
from ...rewards.base import judge_of
from ...rewards.inspection import RewardFunc, is_per_turn
from ...trainer.sources.reward_guard import Guard
from ...trainer.sources.tags import TagReader
from ...trainer.trainer import MultiAdvTrainer
from .own_format import Call, Written, write_call

Row = dict[str, Any]


class Watched:
    """Stands in for a reward function. A failure gives None for the batch, so that the other rewards are checked."""

    def __init__(self, name: str, func: RewardFunc, runner: asyncio.Runner) -> None:
        self.__name__, self.per_turn = name, is_per_turn(func)
        self.func, self.judge, self._runner = func, judge_of(func), runner
        self.seconds = 0.0
        self.failure: str | None = None

    def __call__(self, **batch: Any) -> Sequence[Any]:
        began = time.perf_counter()
        values, failure = self.attempt(self.func, batch, "the model's completions")
        self.seconds += time.perf_counter() - began
        self.failure = self.failure or failure
        return values

    def attempt(self, func: RewardFunc, batch: Mapping[str, Any], where: str) -> tuple[Sequence[Any], str | None]:
        """The values of `func`, and the error that training would have stopped with."""
        name, count = self.__name__, len(batch["completions"])
        failures: list[tuple[str, Exception | None]] = []
        returned: dict[str, list[object]] = {name: []}
        # One loop serves every call, since an async client stays bound to the first that it meets.
        if inspect.iscoroutine(call := Guard(func, name, count, where, failures, returned).function()(**batch)):
            self._runner.run(call)
        return ([None] * count, failures[0][0]) if failures else (returned[name], None)


class Bench:
    """Scores text as if the model had written it."""

    def __init__(self, trainer: MultiAdvTrainer, watched: Mapping[str, Watched]) -> None:
        self._trainer, self.watched = trainer, watched
        self._processor: PreTrainedTokenizerBase = trainer.processing_class

    @property
    def seconds(self) -> dict[str, float]:
        return {name: each.seconds for name, each in self.watched.items()}

    def count_tokens(self, text: str) -> int:
        return len(self._ids(text))

    def filler(self, tokens: int) -> str:
        """Text without meaning that is about `tokens` long, with its end token."""
        return self._trainer.text_tokenizer.decode(self._ids("and so " * tokens)[: tokens - 1])

    def score(
        self, name: str, rows: Sequence[Row], texts: Sequence[str], where: str, func: RewardFunc | None = None
    ) -> tuple[np.ndarray, str | None]:
        """A score or NaN for each row's text, and the error if there was one. `func` replaces the reward's own."""
        return self._score(name, rows, self._batch(rows, texts), where, func)

    def write_call(self, row: Row, call: Call) -> Written | None:
        """The call as the model would write it after the row's prompt. None if its chat template writes no calls."""
        trainer = self._trainer
        options: dict[str, object] = {"chat_template": trainer.chat_template, "tools": _tools(row) or None}
        options.update(cast(dict[str, object], trainer.chat_template_kwargs))  # TRL has parsed it, if it was text.
        render = partial(self._processor.apply_chat_template, tokenize=False, **options)
        return write_call(render, row["prompt"], call)

    def score_written(
        self, name: str, rows: Sequence[Row], turns: Sequence[Written], func: RewardFunc | None
    ) -> np.ndarray:
        """As `score`, for turns with the model's special tokens, which are read just as in training."""
        tokenizer, stops = self._trainer.text_tokenizer, self._trainer.eos_token_ids
        reader = TagReader(tokenizer, stops, self._processor.chat_template)
        ids = [self._ids(turn.text) for turn in turns]
        ids = [each[: 1 + [token in stops for token in each].index(True)] for each in ids]
        batch = self._batch(rows, [tokenizer.decode(each, skip_special_tokens=True) for each in ids])
        prompts = [tokenizer.encode(turn.prompt, add_special_tokens=False) for turn in turns]
        read = list(map(reader.read, batch["completions"], prompts, ids, map(_tools, rows)))
        return self._score(name, rows, batch | {"completions": read, "completion_ids": ids}, "the references", func)[0]

    def offers_tools(self, row: Row) -> bool:
        return bool(self._trainer.tools or _tools(row))

    def _score(
        self, name: str, rows: Sequence[Row], batch: Mapping[str, Any], where: str, func: RewardFunc | None
    ) -> tuple[np.ndarray, str | None]:
        values, failure = self.watched[name].attempt(func or self.watched[name].func, batch, where)
        # Rounded as TRL rounds the sample's scores, with which these are compared.
        scores = np.array([np.nan if value is None else float(value) for value in values], np.float32)
        return scores.astype(float), failure

    def columns_read(self, name: str, func: RewardFunc, rows: Sequence[Row], texts: Sequence[str]) -> list[str]:
        """The columns that `func` looks into. Its signature may name more, or take them from **kwargs."""
        columns = {key: _Noticing(row[key] for row in rows) for key in rows[0] if key != "prompt"}
        self.watched[name].attempt(func, self._batch(rows, texts) | columns, "a trial")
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
