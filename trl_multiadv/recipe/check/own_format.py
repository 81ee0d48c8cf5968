"""Write a tool call as the model would, through its chat template."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from jinja2 import TemplateError

from ...rewards.text import opening_of

Call = dict[str, Any]  # With `name` and `arguments`.


class WrittenCall(NamedTuple):
    prompt: str
    text: str


def write_call(render: Callable[..., str], prompt: Sequence[object], call: Call) -> WrittenCall | None:
    """`render` is `apply_chat_template`, for text. None if the template refuses the call, or leaves it out."""
    for arguments in call["arguments"], json.dumps(call["arguments"]):  # DeepSeek's templates take only text.
        made = {"id": "000000000", "type": "function", "function": {**call, "arguments": arguments}}
        with suppress(TemplateError, TypeError):
            asked = render([*prompt], add_generation_prompt=True)
            text = _added(asked, render([*prompt, {"role": "assistant", "content": "", "tool_calls": [made]}]))
            return WrittenCall(asked, text) if call["name"] in text else None
    return None


def _added(asked: str, whole: str) -> str:
    """A template may begin a new turn otherwise than it writes a past one, so the two can part inside a tag."""
    shared = os.path.commonprefix([asked, whole])  # noqa: RUF071 (they are not paths)
    text = whole[len(re.sub(r"<[^<>\s]*\Z", "", shared)) :]
    return "</think>" + text if opening_of(asked) and "</think>" not in text else text
