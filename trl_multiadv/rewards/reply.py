"""A turn in a model's own format, which that model's response template can read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from .worker import Unfinished, Worker

ResponseTemplate = Mapping[str, Any]  # As transformers defines it.
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")

# The patterns of some templates take minutes on a few thousand spaces.
_WORKER = Worker(f"{__package__}.reply_parsing")
_CPU_SECONDS = 1.0


class Parsed(NamedTuple):
    text: str
    """Reasoning in a `<think>` block, which stays open if the model never ended it, and calls in `<tool_call>`."""
    untyped: bool
    """The format writes `3` and `"3"` alike."""


@dataclass(frozen=True)
class Reply:
    """It is parsed once, when the first reward needs it."""

    template: ResponseTemplate
    prefix: str
    """What the prompt holds of this turn."""
    written: str
    stop: str
    """The token that ended it; "" if it was cut off."""
    has_special_tokens: bool
    tools: Sequence[Mapping[str, object]]

    @property
    def has_own_reasoning_tags(self) -> bool:
        fields = self.template["fields"]
        return any(name in fields and "</think>" not in str(fields[name]) for name in REASONING_FIELDS)

    @cached_property
    def parsed(self) -> Parsed:
        own = self.has_own_reasoning_tags
        arguments = self.template, self.prefix if own else None, self.written, self.stop, self.tools
        try:
            found = _WORKER.call("parse", *arguments, timeout=_CPU_SECONDS)
        except Unfinished:
            return Parsed("" if own else self.written, False)
        # What the parser passes over between a model's own tags is neither reasoning nor an answer.
        return Parsed(*found) if found else Parsed("" if own and self.has_special_tokens else self.written, False)
