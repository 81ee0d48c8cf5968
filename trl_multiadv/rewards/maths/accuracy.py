"""The math reward. Numbers and words are compared here, and everything else by math-verify in a worker process."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ...validation import Seconds, Text, checked
from ..base import Reward, make_reward
from ..columns import WarnOnce
from ..text import Turns, content_of, messages_of, text_of
from ..values import Scores
from ..worker import Unfinished, Worker
from . import choices
from .comparison import equal
from .extraction import final_answer
from .gold import gold_answer, is_plainly_readable
from .notation import as_phrase, as_words
from .structure import count_values
from .units import have_other_units

_WORKER = Worker(f"{__package__}.symbolic")
_LONGEST_QUESTION = 4000
_ABBREVIATION = re.compile(r"\b([A-Z]|Mt|St|Jr|Sr|Prof)\. (?=[A-Z])")  # Its full stop ends no sentence.


@checked
def math_accuracy(answer_column: Text = "answer", *, timeout: Seconds = 2.0) -> Reward:
    """1 where the completion's final answer equals the gold answer, else 0; `None` where the gold is unreadable.

    Args:
        answer_column: The gold answers: numbers, LaTeX, an option's letter, lists of these, or worked solutions that
            box the answer or end `#### 72`.
        timeout: CPU seconds for comparing one completion's answer, after which it gets 0.
    """
    return make_reward("math_accuracy", _Scorer(answer_column, timeout), [answer_column])


class _Scorer:
    def __init__(self, column: str, timeout: float) -> None:
        self.column, self.timeout, self.warn = column, timeout, WarnOnce()

    def __call__(self, /, completions: Sequence[Turns], **batch: Any) -> Scores:
        def cells(*names: str) -> Sequence[Any]:
            """A column that the data need not have."""
            columns = (batch.get(name) for name in names)
            fitting = (each for each in columns if isinstance(each, list | tuple) and len(each) == len(completions))
            return next(fitting, [None] * len(completions))

        extras = cells("prompts"), cells("options", "choices"), cells("is_multiple_answer")
        return list(map(self._score, completions, batch[self.column], *extras))

    def _score(self, completion: Turns, cell: object, prompt: Turns, offered: object, listed: object) -> float | None:
        if cell is None:  # A row of another task.
            return None
        gold = gold_answer(cell, listed=listed is True)
        if choice := choices.read(gold, offered):
            return float(choices.is_chosen(choice, text_of(completion), self._equal))
        if not gold or not (is_plainly_readable(gold) or _ask("readable", gold, timeout=self.timeout)):
            self.warn(f"math_accuracy cannot read the gold answer {str(cell)[:80]!r} in column {self.column!r}")
            return None
        text, count = text_of(completion), count_values(gold)
        if choices.is_same_set(gold, text):
            return 1.0
        if words := bool(as_words(gold) or as_phrase(gold)):
            text = _ABBREVIATION.sub(r"\1 ", text) if "." in gold or "<answer>" in text else text
        answer = final_answer(text, values=count) if count > 1 and not words else final_answer(text, words=words)
        if count == 1 and have_other_units(gold, str(cell), answer, text):
            return 0.0
        return float(self._equal(gold, answer, _question(prompt)))

    def _equal(self, gold: str, answer: str, question: str = "") -> bool:
        with suppress(_Symbolic):
            return equal(gold, answer, question, _needs_the_worker)
        # The whole comparison is done again there, so that all its parts share one time limit.
        return _ask("compare", gold, answer, question, timeout=self.timeout)


class _Symbolic(Exception):
    """The comparison needs algebra."""


def _needs_the_worker(gold: str, answer: str) -> bool:
    raise _Symbolic


def _question(prompt: Turns) -> str:
    asked = [message for message in messages_of(prompt) if message.get("role", "user") == "user"]
    return content_of(asked[-1])[-_LONGEST_QUESTION:] if asked else ""


@lru_cache(maxsize=4096)
def _ask(function: str, *args: str, timeout: float) -> bool:
    try:
        return _WORKER.call(function, *args, timeout=timeout)
    except Unfinished:
        return False
