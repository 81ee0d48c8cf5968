"""A language model that plays the user."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import SkipValidation

from ..concurrency import in_thread
from ..rewards.inspection import is_async
from ..rewards.judges.questions import Messages, filled, placeholders, prompt_text
from ..rewards.judges.server import MAX_TOKENS, JudgeServer
from ..rewards.text import content_of, messages_of, shown_answer
from ..validation import Count, Natural, Seconds, Text, checked

_BEGIN = "Write your first message."  # Many templates refuse a chat that the assistant opens.


@dataclass(frozen=True)
class Users:
    ask: JudgeServer | Callable[[Messages], Any]
    prompt: str
    stop: str | None
    room: asyncio.Semaphore

    @property
    def columns(self) -> list[str]:
        return placeholders(self.prompt)

    def __call__(self) -> "SimulatedUser":
        return SimulatedUser(self)


class _Chat(NamedTuple):
    """As the simulated user sees it, with itself as the assistant."""

    instruction: str
    turns: list[str]

    def messages(self, again: bool, system: bool) -> Messages:
        first = [{"role": "system", "content": self.instruction}] if system else []
        texts = [_BEGIN if system else f"{self.instruction}\n\n{_BEGIN}", *self.turns]
        return first + [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


class SimulatedUser:
    def __init__(self, users: Users) -> None:
        self._users = users

    async def reset(self, /, **row: Any) -> None:
        cells = {name: prompt_text(row[name]) if name == "prompt" else str(row[name]) for name in self._users.columns}
        self._chat = _Chat(filled(self._users.prompt, cells), [content_of(messages_of(row["prompt"])[-1])])

    async def step(self, reply: str) -> tuple[str, None, bool, bool, dict[str, object]]:
        ask, stop, chat = self._users.ask, self._users.stop, self._chat
        chat.turns.append(reply)
        async with self._users.room:
            if isinstance(ask, JudgeServer):
                said = (await ask(chat, False)).text()
            else:
                said = await (
                    ask(chat.messages(False, True)) if is_async(ask) else in_thread(ask, chat.messages(False, True))
                )
        if not isinstance(said, str):
            raise TypeError(f"the user must reply with text, not {said!r:.80}")
        chat.turns.append(said := (shown_answer(said) or "").strip())
        return said, None, bool(stop and stop in said), False, {}


@checked
def simulated_user(
    user: SkipValidation[Callable[[Messages], Any] | str],
    *,
    prompt: Text,
    stop: Text | None = None,
    model: Text | None = None,
    api_key_env: Text | None = None,
    timeout: Seconds = 60.0,
    retries: Natural = 2,
    concurrency: Count = 16,
    max_tokens: Count | None = MAX_TOKENS,
) -> Users:
    """For `conversation`. The row's prompt is the user's first message, and it gives no scores.

    Args:
        user: An OpenAI-compatible base URL, or a sync or async function from chat messages to the reply's text.
        prompt: The user's system message, with any dataset column in braces.
        stop: The conversation ends once the user writes this.

    The other arguments are those of `rewards.judge`.
    """
    if isinstance(user, str):
        server = JudgeServer(user, model, api_key_env, timeout, retries, max_tokens, "user")
        return Users(server, prompt, stop, asyncio.Semaphore(concurrency))
    if not callable(user):
        raise ValueError(f"user must be a function or the URL of a server, not a {type(user).__name__}.")
    if model or api_key_env or (timeout, retries, max_tokens) != (60, 2, MAX_TOKENS):
        raise ValueError("model, api_key_env, timeout, retries and max_tokens apply only when user is a URL.")
    return Users(user, prompt, stop, asyncio.Semaphore(concurrency))
