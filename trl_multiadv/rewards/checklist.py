"""Soft-RLVR's checklist reward: a judge marks each atomic requirement."""

import asyncio
import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any

from pydantic import Field, SkipValidation

from ..validation import Count, Natural, Number, Seconds, Text, checked
from .base import Column, Reward, Scores, WarnOnce, decoded, make_reward
from .inspection import is_async
from .judge_credentials import Credentials
from .judge_server import JudgeServer, Refused, Unanswered
from .text import after_thinking, content_of, is_thinking, text_of

_BATCHES_WITHOUT_VERDICT = 3
_LONGEST_MESSAGE = 500

Question = tuple[str, str, str]


@checked
def checklist(
    judge: SkipValidation[Callable[[str, str, str], Any] | str],
    *,
    requirements: SkipValidation[Sequence[str] | None] = None,
    checklist_column: Text | None = None,
    partial_factor: Annotated[Number, Field(ge=0, le=1)] = 0.5,
    model: Text | None = None,
    api_key_env: Text = "OPENAI_API_KEY",
    timeout: Seconds = 60.0,
    retries: Natural = 2,
    concurrency: Count = 16,
) -> Reward:
    """1 if every requirement is met, else `partial_factor` times the share met; `None` where the judge fails.

    It raises if the server refuses for good, or if the judge gives no verdict in three batches in a row.

    Args:
        judge: A sync or async `(prompt, completion, requirement) -> bool`, or an OpenAI-compatible base URL.
        requirements: One list for all rows.
        checklist_column: The column with each row's own list; `checklist` when neither argument is given.
        partial_factor: Scales the share met when some requirement is not.
        model: The model to ask at the URL.
        api_key_env: The environment variable that holds the URL's key, if it needs one.
        timeout: Seconds for one attempt at one requirement.
        retries: Further attempts after an error, a timeout or an unclear verdict.
        concurrency: The most questions open at once, in each training process.
    """
    credentials = Credentials(api_key_env)
    if isinstance(judge, str):
        judge = JudgeServer(judge, model, api_key_env, timeout, retries)
        timeout, credentials = judge.longest_wait, judge.credentials
    elif not callable(judge):
        raise ValueError(f"judge must be a function or the URL of a server, not a {type(judge).__name__}.")
    elif model is not None:
        raise ValueError("model applies only when judge is a URL.")
    if requirements is not None and checklist_column:
        raise ValueError("Give requirements or checklist_column, not both.")
    column = Column("checklist", checklist_column or "checklist")
    source = column if requirements is None else _requirements(requirements)
    score = _Checklist(judge, credentials, source, partial_factor, timeout, retries, concurrency)
    return make_reward("checklist", score, [column.name] if requirements is None else [])


def _requirements(cell: Any) -> list[str]:
    if isinstance(cell, str):
        cell = decoded(cell) if cell.lstrip().startswith("[") else [line for line in cell.splitlines() if line.strip()]
    if not isinstance(cell, list | tuple) or not cell or not all(isinstance(i, str) and i.strip() for i in cell):
        raise ValueError("requirements must be a list of at least one sentence.")
    return list(cell)


@dataclass(repr=False)
class _Checklist:
    judge: Callable[[str, str, str], Any]
    credentials: Credentials
    source: Column | list[str]
    partial_factor: float
    timeout: float
    retries: int
    concurrency: int
    warn: WarnOnce = field(default_factory=WarnOnce)
    batches_without_verdict: int = 0

    def __call__(self, /, prompts: Sequence[Any] | None, completions: Sequence[Any], **batch: Any) -> Scores:
        source, count = self.source, len(completions)
        lists = source.read(batch, _requirements) if isinstance(source, Column) else [source] * count
        texts = [text_of(completion) for completion in completions]
        # Reasoning that never ends has no response to judge, and an empty one would meet every "does not" requirement.
        unfinished = [bool(items) and is_thinking(text) for text, items in zip(texts, lists, strict=True)]
        questions = [
            [(_transcript(prompt), after_thinking(text).strip(), item) for item in items or () if not skipped]
            for prompt, text, items, skipped in zip(prompts or [""] * count, texts, lists, unfinished, strict=True)
        ]
        distinct = list(dict.fromkeys(question for row in questions for question in row))
        pending = asyncio.run_coroutine_threadsafe(self._ask_all(distinct), _event_loop(os.getpid()))
        try:
            verdicts = dict(zip(distinct, pending.result(), strict=True))
        except Refused as error:
            raise ValueError(f"The checklist judge cannot be used: {self._describe(error)}") from None
        finally:
            pending.cancel()  # After Ctrl-C, stop paying for requests.
        self._report(list(verdicts.values()))
        scores = [self._combine([verdicts[question] for question in row]) for row in questions]
        return [0.0 if skipped else score for score, skipped in zip(scores, unfinished, strict=True)]

    def _report(self, verdicts: list[bool | Exception]) -> None:
        failures = [each for each in verdicts if isinstance(each, Exception)]
        if verdicts:
            self.batches_without_verdict = self.batches_without_verdict + 1 if failures == verdicts else 0
        if failures and self.batches_without_verdict >= _BATCHES_WITHOUT_VERDICT:
            raise ValueError(
                f"The checklist judge has given no verdict for {self.batches_without_verdict} batches in a row. "
                f"Its last failure: {self._describe(failures[-1])}"
            )
        if failures:
            self.warn(f"The checklist judge failed: {self._describe(failures[0])}")

    def _describe(self, error: Exception) -> str:
        kind = "" if isinstance(error, Refused | Unanswered) else f"{type(error).__name__}: "
        return kind + " ".join(self.credentials.hide(str(error) or "no reply").split())[:_LONGEST_MESSAGE]

    def _combine(self, verdicts: list[bool | Exception]) -> float | None:
        if not verdicts or any(isinstance(each, Exception) for each in verdicts):
            return None
        return 1.0 if all(verdicts) else self.partial_factor * verdicts.count(True) / len(verdicts)

    async def _ask_all(self, questions: list[Question]) -> list[bool | Exception]:
        verdicts: dict[Question, bool | Exception] = {}
        waiting = iter(questions)

        async def work() -> None:
            for question in waiting:
                verdicts[question] = await self._ask(question)

        workers = [asyncio.ensure_future(work()) for _ in questions[: self.concurrency]]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:  # One refusal ends them all.
                worker.cancel()
        return [verdicts[question] for question in questions]

    async def _ask(self, question: Question) -> bool | Exception:
        attempt = 0
        while True:
            try:
                reply = self.judge(*question) if is_async(self.judge) else _in_thread(self.judge, *question)
                return _verdict(await asyncio.wait_for(reply, self.timeout))
            except Refused:
                raise
            except Exception as error:
                if attempt == self.retries or isinstance(error, Unanswered):
                    return error
            await asyncio.sleep(0.25 * 2 ** min(attempt, 7))
            attempt += 1


def _verdict(reply: Any) -> bool:
    """A judge's boolean, or its text whose first or last word is yes or no."""
    if isinstance(reply, str):
        words = re.findall(r"[a-z]+", after_thinking(reply).partition("<think>")[0].lower())
        said = {"yes", "no"} & {*words[:1], *words[-1:]}
        if len(said) == 1:
            return said == {"yes"}
    elif reply in (True, False):
        return bool(reply)
    raise ValueError(f"the verdict is neither yes nor no: {str(reply)!r}")


def _transcript(prompt: Any) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"{message['role']}: {content_of(message)}" for message in prompt)


@cache
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop for the life of a process, because an async client stays bound to the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="checklist", daemon=True).start()
    return loop


def _in_thread(func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
    """Unlike an executor's thread, a daemon thread that never returns does not keep the program from ending."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
