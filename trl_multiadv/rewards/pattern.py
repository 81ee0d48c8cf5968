"""A format reward from a regular expression."""

import re
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import InstanceOf

from ..validation import Text, checked
from .base import Reward, make_reward
from .text import Turns, spellings_of
from .values import Scores
from .worker import Unfinished, Worker

# A pattern may backtrack for years, and only a signal to its process can stop `re`.
_WORKER = Worker(__name__)
_SECONDS = 1.0


@checked
def regex_format(pattern: Text | InstanceOf[re.Pattern]) -> Reward:
    r"""1 where `pattern` is found in the completion, else 0.

    Whitespace around the completion is ignored, and `.` matches newlines too. Write `^...$` to demand that the
    whole completion match. A compiled pattern keeps its own flags. A search that takes more than a second of CPU
    time gives 0.
    """
    if isinstance(pattern, str):
        try:
            pattern = re.compile(pattern, re.DOTALL)
        except re.error as error:
            raise ValueError(f"pattern {pattern!r} is not a regular expression: {error}.") from error
    return make_reward("regex_format", partial(_score, pattern))


def _score(pattern: re.Pattern[str], /, completions: Sequence[Turns], **_: Any) -> Scores:
    return [float(_matches(pattern, completion)) for completion in completions]


def _matches(pattern: re.Pattern[str], completion: Turns) -> bool:
    texts = dict.fromkeys(map(str.strip, spellings_of(completion)))
    try:
        return _WORKER.call("search", pattern.pattern, pattern.flags, list(texts), timeout=_SECONDS)
    except Unfinished:
        warnings.warn(
            f"regex_format gave 0 to a completion on which {pattern.pattern!r} took more than {_SECONDS:g} s. "
            "Nested or neighbouring repeats, such as (a+)+ or .*.*, make a pattern slow.",
            stacklevel=1,
        )
        return False


def search(pattern: str, flags: int, texts: list[str]) -> bool:
    """The worker's side."""
    return any(re.search(pattern, text, flags) for text in texts)
