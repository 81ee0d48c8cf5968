"""Put a batch of questions to a judge: each once, several at a time, and again where the reply is unclear."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...concurrency import in_thread, wait_for
from ...credentials import masked, remember_secrets
from ..columns import WarnOnce
from ..inspection import is_async
from .cache import Cache
from .identity import identity_of
from .questions import Question, Verdict
from .replies import Unclear, read_reply
from .server import MAX_TOKENS, JudgeServer, Refused, Unanswered

USAGE = ("calls", "cached", "failed", "prompt_tokens", "completion_tokens")
_BATCHES_WITHOUT_VERDICT = 3
_LONGEST_MESSAGE = 500
_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class Connection:
    """The options that `judge` and `checklist` share."""

    judge: Callable[..., object] | str
    model: str | None
    api_key_env: str | None
    timeout: float
    retries: int
    concurrency: int
    max_tokens: int | None
    cache: Path | None


class Asker:
    """`arguments` gives a function judge's arguments, from the question and whether it is asked again."""

    def __init__(
        self, title: str, options: Connection, arguments: Callable[[Question, bool], Sequence[object]]
    ) -> None:
        judge, self._timeout = options.judge, options.timeout
        if isinstance(judge, str):
            self._judge: JudgeServer | Callable[..., Any] = JudgeServer(
                judge, options.model, options.api_key_env, options.timeout, options.retries, options.max_tokens
            )
            self._timeout = self._judge.longest_wait
        elif not callable(judge):
            raise ValueError(f"judge must be a function or the URL of a server, not a {type(judge).__name__}.")
        elif options.model or options.api_key_env:
            raise ValueError(f"{'model' if options.model else 'api_key_env'} applies only when judge is a URL.")
        elif options.max_tokens not in (MAX_TOKENS, None):
            raise ValueError("max_tokens applies only when judge is a URL.")
        else:
            self._judge = judge
        identity = (
            self._judge.identity
            if isinstance(self._judge, JudgeServer)
            else identity_of(judge)
            if options.cache
            else ""
        )
        self._cache: Cache | None = Cache(identity, options.cache)
        self._title, self._arguments = title, arguments
        self._retries, self._concurrency = options.retries, options.concurrency
        self._warn, self._batches_without_verdict = WarnOnce(), 0
        self.usage = Counter[str]()
        """The counts of `USAGE` and of `questions`, since it was made."""

    def ask(self, questions: Sequence[Question]) -> dict[Question, Verdict | None]:
        """None where the judge fails. It raises if the server refuses for good, or gives no verdict for long."""
        remember_secrets()  # A function may read its key from any variable.
        if self._cache:
            self._cache.refresh()
        verdicts = {question: self._cache.get(question) if self._cache else None for question in questions}
        new = [question for question, verdict in verdicts.items() if verdict is None]
        self.usage.update(questions=len(questions), cached=len(questions) - len(new))
        try:
            answers = wait_for(self._ask_all(new))
        except Refused as error:
            raise ValueError(f"{self._title} cannot be used: {self._describe(error)}") from None
        self._report([answers[question] for question in new])
        return verdicts | {question: answer for question, answer in answers.items() if isinstance(answer, Verdict)}

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Within this, earlier verdicts are not used, and new ones are not kept."""
        kept, self._cache = self._cache, None
        try:
            yield
        finally:
            self._cache = kept

    def _report(self, answers: list[Verdict | Exception]) -> None:
        failures = [each for each in answers if isinstance(each, Exception)]
        self.usage["failed"] += len(failures)
        if answers:
            self._batches_without_verdict = self._batches_without_verdict + 1 if failures == answers else 0
        if failures and self._batches_without_verdict >= _BATCHES_WITHOUT_VERDICT:
            raise ValueError(
                f"{self._title} has given no verdict for {self._batches_without_verdict} batches in a row. "
                f"Its last failure: {self._describe(failures[-1])}"
            )
        if failures:
            self._warn(f"{self._title} failed: {self._describe(failures[0])}")

    def _describe(self, error: Exception) -> str:
        kind = "" if isinstance(error, Refused | Unanswered | Unclear) else f"{type(error).__name__}: "
        return kind + " ".join(masked(str(error) or "no reply").split())[:_LONGEST_MESSAGE]

    async def _ask_all(self, questions: list[Question]) -> dict[Question, Verdict | Exception]:
        answers: dict[Question, Verdict | Exception] = {}
        waiting = iter(questions)

        async def work() -> None:
            for question in waiting:
                answer = answers[question] = await self._ask(question)
                if self._cache and isinstance(answer, Verdict):
                    self._cache.put(question, answer)

        workers = [asyncio.ensure_future(work()) for _ in questions[: self._concurrency]]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:  # One refusal ends them all.
                worker.cancel()
        return answers

    async def _ask(self, question: Question) -> Verdict | Exception:
        attempt, again = 0, False
        while True:
            self.usage["calls"] += 1
            try:
                verdict = read_reply(await asyncio.wait_for(self._reply(question, again), self._timeout), question)
                return verdict._replace(reason=masked(verdict.reason))
            except Refused:
                raise
            except Exception as error:
                if attempt == self._retries or isinstance(error, Unanswered):
                    return error
                again = isinstance(error, Unclear)
            await asyncio.sleep(0 if again else 0.25 * 2 ** min(attempt, 7))
            attempt += 1

    async def _reply(self, question: Question, again: bool) -> object:
        judge = self._judge
        if isinstance(judge, JudgeServer):
            answer = await judge(question, again)
            self._count_tokens(question, answer.said, answer.tokens)
            return answer.text()
        arguments = self._arguments(question, again)
        reply = await (judge(*arguments) if is_async(judge) else in_thread(judge, *arguments))
        self._count_tokens(question, str(reply), {})
        return reply

    def _count_tokens(self, question: Question, reply: str, reported: Mapping[str, int]) -> None:
        sizes = {"prompt_tokens": len(question.form.instruction + question.text), "completion_tokens": len(reply)}
        self.usage.update({key: reported.get(key, -(-size // _CHARACTERS_A_TOKEN)) for key, size in sizes.items()})
