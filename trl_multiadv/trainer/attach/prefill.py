"""Let the model continue a reply that its prompt has begun. TRL always asks the template to open a new turn."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ...replacing import replaced
from .adapter import TextView

PREFILL_KEY = "continue_final_message"


def begins_reply(prompt: object) -> bool:
    last: Mapping[str, object] = prompt[-1] if isinstance(prompt, list) and prompt else {}
    return last.get("role") == "assistant"


def template_options(given: object, prompt: object) -> dict[str, object]:
    """The keywords of `apply_chat_template` for one prompt, from the `given` chat_template_kwargs."""
    options = dict(given) if isinstance(given, Mapping) else {}
    continues = bool(options.pop(PREFILL_KEY, False)) and begins_reply(prompt)
    return options | {"add_generation_prompt": not continues} | ({PREFILL_KEY: True} if continues else {})


class Prefill:
    def __init__(self, trl: TextView, warn: Callable[[str], None]) -> None:
        self._trl, self._warn = trl, warn
        trl.template_kwargs = dict(trl.template_kwargs)
        self._continues = bool(trl.template_kwargs.pop(PREFILL_KEY, False))

    def tokenizing(self, prompts: list[object]) -> AbstractContextManager[None]:
        if not any(map(begins_reply, prompts)):
            return nullcontext()
        if not self._continues:
            self._warn(
                "A prompt ends with the assistant's message, so the model starts another. To have it continue that "
                f"message, set {PREFILL_KEY} in chat_template_kwargs."
            )
            return nullcontext()
        render = self._trl.processor.apply_chat_template

        def one_by_one(conversation: list[object], **options: Any) -> dict[str, list[object]]:
            parts = [render([each], **template_options(options | {PREFILL_KEY: True}, each)) for each in conversation]
            return {name: [part[name][0] for part in parts] for name in parts[0]}

        return replaced(self._trl.processor, "apply_chat_template", one_by_one)
