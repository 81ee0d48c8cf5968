"""A format reward from a regular expression."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import InstanceOf

from ..validation import Text, checked
from .base import Reward, Scores, make_reward
from .text import text_of


@checked
def regex_format(pattern: Text | InstanceOf[re.Pattern]) -> Reward:
    r"""1 where `pattern` is found in the completion, else 0.

    Whitespace around the completion is ignored, and `.` matches newlines too. Write `^...$` to demand that the
    whole completion match. A compiled pattern keeps its own flags.
    """
    if isinstance(pattern, str):
        try:
            pattern = re.compile(pattern, re.DOTALL)
        except re.error as error:
            raise ValueError(f"pattern {pattern!r} is not a regular expression: {error}.") from error
    return make_reward("regex_format", partial(_score, pattern))


def _score(pattern: re.Pattern[str], /, completions: Sequence[Any], **_: Any) -> Scores:
    return [float(bool(pattern.search(text_of(completion).strip()))) for completion in completions]
