"""What lets us in at a judge's server, and how it is kept out of every message."""

import logging
import os
import re
from base64 import b64encode
from urllib.parse import unquote, unquote_plus, urlsplit

# So many characters of a secret mark a word as an echo of it, however the rest was cut or escaped.
_TELLING_LENGTH = 8


class Credentials(logging.Filter):
    """Holds the name of the key's variable, never the key, so that a pickled reward does not carry it."""

    def __init__(self, api_key_env: str, url: str = "") -> None:
        super().__init__()
        self._variable, parts = api_key_env, urlsplit(url)
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        self._basic = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        written = [parts.username or "", parts.password or "", *re.findall("=([^&]*)", parts.query)]
        self._in_url = [self._basic, *written, *map(unquote, written), *map(unquote_plus, written)]

    def authorization(self) -> str | None:
        """The value of the header, if there is anything to send."""
        if self._basic:
            return f"Basic {self._basic}"
        key = os.environ.get(self._variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError(f"The key in {self._variable} has a line break or another character that no key has.")
        return f"Bearer {key}" if key else None

    def hide(self, text: str) -> str:
        """`text` without the words that echo a secret."""
        secrets = " ".join([os.environ.get(self._variable, ""), *self._in_url]).split()
        marks = [rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])" for secret in secrets if len(secret) < _TELLING_LENGTH]
        marks += [
            re.escape(secret[start : start + _TELLING_LENGTH])
            for secret in secrets
            for start in range(len(secret) - _TELLING_LENGTH + 1)
        ]
        echo = re.compile("|".join(marks))
        return re.sub(r"\S+", lambda word: "***" if echo.search(word[0]) else word[0], text) if marks else text

    def filter(self, record: logging.LogRecord) -> bool:
        text = logging.Formatter().format(record)  # With its traceback, in which older clients quote the URL.
        if (hidden := self.hide(text)) != text:
            record.msg, record.args, record.exc_info, record.exc_text = hidden, (), None, None
        return True
