"""Put a question to an OpenAI-compatible server."""

import asyncio
import json
import logging
import os
import re
from base64 import b64encode
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit

from ...credentials import masked, remember
from .questions import Messages, Question, ReplyFormat
from .replies import Unclear

if TYPE_CHECKING:
    from openai import APIStatusError, AsyncOpenAI

MAX_TOKENS = 2048  # Room for a reasoning model, within what a small server's context holds.
_LONGEST_PAUSE = 120  # The longest Retry-After that the client waits for.
_PAUSE_UNTIL_A_DATE = 5.0
_RATE_LIMIT_PAUSES = (1, 2, 4, 8, 15, 15, 15, 15)  # They outlast a limit by the minute.
_OUT_OF_CREDIT = {"insufficient_quota", "billing_not_active", "billing_hard_limit_reached"}
_ABOUT_THE_TEXT = {"context_length_exceeded", "string_above_max_length", "content_filter", "invalid_prompt"}
_HARMLESS = Question(
    ReplyFormat("met"), '{"prompt": "Say hello.", "response": "Hello.", "requirement": "It greets."}', ()
)
# Fields that some models refuse, and how an error names them. Nothing but that error says which models those are.
_REFUSABLE = {
    "response_format": re.compile("response.format|json.schema|structured.output"),
    "max_tokens": re.compile(r"max_tokens.*(not supported|unsupported)|(not supported|unsupported).*max_tokens"),
    "temperature": re.compile("temperature"),
    "system": re.compile(r"(system|developer).{0,30} not (supported|enabled)|support 'system'|roles must alternate"),
}
# vLLM and TGI refuse a question that leaves less room than `max_tokens`. Without it, they use what there is.
_NO_ROOM = re.compile(r"context.(length|size|window)|max_(completion_|new_)?tokens\W.*(too large|must be)")


class Unanswered(Exception):
    """This question has had all the attempts that are worth making."""


class Refused(Exception):
    """No question will be answered until someone changes the key, the account, the model or the URL."""


class Asking(Protocol):
    """A judge's `Question`, or any other chat."""

    def messages(self, again: bool, system: bool) -> Messages: ...


class Answer(NamedTuple):
    said: str
    tokens: dict[str, int]
    """As far as the server reports them. They are paid for even if there is a `fault`."""
    fault: Exception | None = None

    def text(self) -> str:
        if self.fault:
            raise self.fault
        return self.said


class JudgeServer:
    def __init__(
        self,
        url: str,
        model: str | None,
        api_key_env: str | None,
        timeout: float,
        retries: int,
        max_tokens: int | None,
        role: str = "judge",
    ) -> None:
        if not _is_url(url):  # It is not quoted, since it may hold a key.
            raise ValueError(f"{role} must be a function or a URL such as 'http://localhost:8000/v1'.")
        if model is None:
            raise ValueError(f"model is required when {role} is a URL.")
        # Never the key, which a pickled reward would carry.
        self._key_variable = api_key_env or ("OPENAI_API_KEY" if _is_openai(url) else "")
        _authorization(url, self._key_variable)  # A damaged key is refused before the model loads.
        self.identity = f"{model} at {_base(url)}"
        # The client's timeout is for each read, so alone it would wait for ever on a reply that trickles.
        self.longest_wait = (retries + 1) * timeout + retries * _LONGEST_PAUSE + 10
        self.longest_wait += sum(pause + timeout for pause in _RATE_LIMIT_PAUSES) if retries else 0
        self._settings, self._model, self._max_tokens = (url, timeout, retries), model, max_tokens
        self._refused: set[str] = set()
        self._has_structured_output = False

    async def __call__(self, question: Asking, again: bool) -> Answer:
        from openai import APIConnectionError, APIStatusError

        try:
            try:
                return _answer(await self._post(question, again, {*self._refused}))
            except APIStatusError as error:
                if await self._is_permanent(error):
                    lacks_key = error.status_code in (401, 403) and not self._key_variable
                    raise Refused(_describe(error) + ". To send a key, give api_key_env" * lacks_key) from None
                if self._has_structured_output or error.status_code not in (400, 422) or error.code in _ABOUT_THE_TEXT:
                    raise
            # The server may lack structured output, and not say so.
            return _answer(await self._post(question, again, self._refused | {"response_format"}))
        except APIStatusError as error:
            raise Unanswered(_describe(error)) from None
        except APIConnectionError as error:
            raise Unanswered(f"{type(error).__name__}: {error} {error.__cause__ or ''}".strip()) from None

    async def _post(self, question: Asking, again: bool, without: Set[str]) -> str:
        from openai import APIStatusError

        schema = isinstance(question, Question) and {"name": "verdict", "strict": True, "schema": question.form.schema}
        wanted = {
            "temperature": 0,
            "max_tokens": (limit := None if "limit" in without else self._max_tokens),
            "max_completion_tokens": limit if "max_tokens" in without else None,
            "response_format": {"type": "json_schema", "json_schema": schema} if schema else None,
        }
        fields = {key: value for key, value in wanted.items() if value is not None and key not in without}
        try:
            body = await self._send(question.messages(again, "system" not in without), fields)
        except APIStatusError as error:
            said = _describe(error).lower()
            sent = {*fields, "system"} - without
            named = [key for key in _REFUSABLE if key in sent and _REFUSABLE[key].search(f"{error.param} {said}")]
            named = ["limit"] if limit and _NO_ROOM.search(said) else named
            if not named or error.status_code not in (400, 422, 500, 501):
                raise
            return await self._post(question, again, without | {named[0]})  # An error may quote the whole request.
        if question is not _HARMLESS:  # Only now, since an error may just have quoted the completion.
            self._refused |= without - {"limit"}
            self._has_structured_output |= "response_format" in fields
        return body

    async def _send(self, messages: Any, fields: Mapping[str, object]) -> str:
        """The client retries what may pass, except for a 402. It gives up on a rate limit within seconds."""
        from openai import APIStatusError, Omit

        try:
            headers = {"Authorization": _authorization(self._settings[0], self._key_variable) or Omit()}
        except ValueError as error:
            raise Refused(str(error)) from None
        if not _is_openai(self._settings[0]):  # The client fills these from the environment.
            headers |= dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), Omit())
        client, retries = _client(os.getpid(), *self._settings), self._settings[2]
        pauses = iter(_RATE_LIMIT_PAUSES if retries else ())
        while True:
            try:
                reply = await client.chat.completions.with_raw_response.create(
                    model=self._model, messages=messages, extra_body=fields, extra_headers=headers
                )
                return reply.text
            except APIStatusError as error:
                if error.status_code == 429 and not _is_final(error) and "retry-after" not in error.response.headers:
                    pause: float | None = next(pauses, None)
                    client = client.with_options(max_retries=0)
                else:
                    pause, retries = _pause_for_credit(error) if retries else None, retries - 1
                if pause is None or pause > _LONGEST_PAUSE:
                    raise
            await asyncio.sleep(pause)

    async def _is_permanent(self, error: "APIStatusError") -> bool:
        from openai import APIConnectionError, APIStatusError

        if not _is_final(error) or error.code in _ABOUT_THE_TEXT:
            return False
        if error.status_code not in (400, 403, 413, 422):
            return True
        # Servers give these for a text that is too long or is filtered too, and no completion may end the run.
        try:
            with suppress(APIConnectionError):
                await self._post(_HARMLESS, False, self._refused | {"response_format"})
        except APIStatusError as again:
            return _is_final(again)
        return False


def _authorization(url: str, variable: str) -> str | None:
    """The value of the header, if there is anything to send."""
    parts = urlsplit(url)
    login = [unquote(each or "") for each in (parts.username, parts.password)]
    basic = b64encode(":".join(login).encode()).decode() if any(login) else ""
    key = os.environ.get(variable, "").strip()
    remember(basic, login[1] or login[0], *key.split(), *dict(parse_qsl(parts.query)).values())
    if not basic and not (key.isascii() and key.isprintable()):
        raise ValueError(f"The key in {variable} has a line break or another character that no key has.")
    return f"Basic {basic}" if basic else f"Bearer {key}" if key else None


def _mask_record(record: logging.LogRecord) -> bool:
    text = logging.Formatter().format(record)  # With its traceback, which may quote the URL.
    if (hidden := masked(text)) != text:
        record.msg, record.args, record.exc_info, record.exc_text = hidden, (), None, None
    return True


def _pause_for_credit(error: "APIStatusError") -> float | None:
    """OpenRouter's 402 has a Retry-After while open requests hold the credit."""
    if error.status_code != 402 or (given := error.response.headers.get("retry-after")) is None:
        return None
    return float(given) if re.fullmatch(r"\d+(\.\d+)?", given) else _PAUSE_UNTIL_A_DATE


def _is_openai(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _is_final(error: "APIStatusError") -> bool:
    if _pause_for_credit(error) is not None:
        return False
    passing = error.status_code >= 500 or error.status_code in (408, 409, 429)
    return not passing or error.code in _OUT_OF_CREDIT or error.type == "insufficient_quota"


def _describe(error: "APIStatusError") -> str:
    message = error.body.get("message") if isinstance(error.body, dict) else None
    return f"HTTP {error.status_code}: {message or error.body or error.response.reason_phrase}"


def _answer(body: str) -> Answer:
    """What the judge said, without the reasoning that some servers send as a part of the content."""
    try:
        reply = json.loads(body)
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        tokens = {key: count for key, count in usage.items() if isinstance(count, int)}
        content: Any = choice["message"].get("content") or ""
        parts = [{"text": content}] if isinstance(content, str) else content
        refusal = choice["message"].get("refusal") or "".join(part.get("refusal") or "" for part in parts)
        text = "".join(part["text"] for part in parts if part.get("type", "text") in ("text", "output_text"))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"the reply is not a chat completion: {body}") from None
    if refusal or choice.get("finish_reason") == "content_filter":
        return Answer(text, tokens, Unanswered(f"the model declined to judge: {refusal or 'content_filter'}"))
    if choice.get("finish_reason") == "length" and len(text.split()) != 1:
        return Answer(text, tokens, Unclear("the reply reached its token limit before its verdict. Raise max_tokens"))
    return Answer(text, tokens)


def _base(url: str) -> str:
    """The URL without its login and its query."""
    parts = urlsplit(url)
    host, path = parts.netloc.rpartition("@")[2], parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{host}{path}"


@lru_cache
def _client(pid: int, url: str, timeout: float, retries: int) -> "AsyncOpenAI":
    from openai import AsyncOpenAI

    for name in ("httpx", "httpx2", "openai._base_client"):  # They log each request's URL, with its query.
        logging.getLogger(name).addFilter(_mask_record)
    base, query = _base(url), dict(parse_qsl(urlsplit(url).query))
    return AsyncOpenAI(base_url=base, default_query=query, api_key="unused", timeout=timeout, max_retries=retries)
