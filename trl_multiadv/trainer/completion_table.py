"""Print TRL's table of completions so that names and completions stay text. TRL reads a column's name as markup."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich.text import Text
from trl.trainer.utils import print_prompt_completions_sample

from ..printable import printable
from .adapter import TRL


@dataclass(frozen=True)
class _Header:
    name: str

    def __rich__(self) -> Text:
        return Text(printable(self.name))


@contextmanager
def printed_as_text(trl: TRL) -> Iterator[None]:
    """While TRL logs, and saves its table under the real names, it prints no rows. They are printed afterwards."""
    count, trl.completions_to_print = trl.completions_to_print, 0
    try:
        yield
    finally:
        trl.completions_to_print = count
    if trl.logs_completions and trl.accelerator.is_main_process:
        table = trl.table
        rewards: Any = {_Header(name): list(column) for name, column in table["rewards"].items()}
        extra: Any = {_Header(name): _inert(list(column)) for name, column in table["extra"].items()}
        prompts, texts, advantages = _inert(
            [list(table["prompt"]), list(table["completion"]), list(table["advantages"])]
        )
        print_prompt_completions_sample(prompts, texts, rewards, advantages, trl.state.global_step, count, extra=extra)


def _inert(value: Any) -> Any:
    """Text or messages, with control characters spelt out. TRL parses a tool call's arguments, and quotes them."""
    if isinstance(value, dict):
        return {key: item if key == "arguments" else _inert(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_inert, value))
    return "\n".join(map(printable, value.expandtabs().split("\n"))) if isinstance(value, str) else value
