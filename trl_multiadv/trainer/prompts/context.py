"""Check that the model can read each prompt, and has room for its completion."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from trl import GRPOConfig

from ...credentials import masked
from ...data.tools import TEMPLATE_COLUMN, TOOLS_COLUMN
from ..attach.libraries import Config, Rows, Tokenizer, is_dataset
from .template import ChatTemplate


class Context:
    def __init__(self, config: Config, args: GRPOConfig) -> None:
        text, self._args = config.get_text_config(), args
        rotary, limit = getattr(text, "rope_parameters", None) or {}, getattr(text, "max_position_embeddings", None)
        if limit and rotary.get("factor"):  # Scaling stretches the context, whether or not the config's length says so.
            limit = max(limit, int(rotary["factor"] * rotary.get("original_max_position_embeddings", limit)))
        self._limit: float = limit if limit and limit > 0 else float("inf")
        self._name = "the model's context"
        # Rotary positions go on past the limit, and vLLM stops at it. A table of positions just ends.
        self._ends = not rotary and not args.use_vllm
        if args.use_vllm and args.vllm_mode == "colocate" and args.vllm_max_model_length:
            self._limit, self._name, self._ends = args.vllm_max_model_length, "vllm_max_model_length", True

    def check(self, tokens: int, prompt: object, where: str = "A prompt") -> str | None:
        """Refuse a prompt that cannot be answered. Returns a warning if its answer may not fit."""
        wanted, room = self._args.max_completion_length or 0, self._limit - tokens
        if room >= max(wanted, 1):
            return None
        facts = f"{_named(prompt, where)} has {tokens} tokens, and {self._name} is {self._limit}"
        if room < 1:
            raise ValueError(f"{facts}. Shorten the prompt or remove its row.")
        message = f"{facts}, which leaves {room} for max_completion_length={wanted}. Lower that, or shorten the prompt."
        if self._ends:
            raise ValueError(message)
        return message

    def check_data(
        self,
        datasets: Mapping[str, object],
        tokenizer: Tokenizer,
        template: ChatTemplate,
        tools: Sequence[object] | None,
    ) -> str | None:
        """Refuse a prompt that the template would not write whole, and `check` the longest.

        `tools` are those that TRL runs, if it runs any. A stream, or rows made on the fly, cannot be read ahead.
        """
        found = [
            each
            for name, rows in datasets.items()
            if is_dataset(rows) and "prompt" in rows.column_names and rows.format["type"] is None
            for each in self._long_prompts(name, rows, tokenizer, template, tools)
        ]
        return self.check(*max(found, key=lambda each: each[0])) if found else None

    def _long_prompts(
        self, name: str, rows: Rows, tokenizer: Tokenizer, template: ChatTemplate, tools: Sequence[object] | None
    ) -> Iterator[tuple[int, object, str]]:
        """A token has at least a byte, so a row with few bytes need not be tokenized. The first sizes the template."""
        room, frame, longest = self._limit - (self._args.max_completion_length or 1), None, 0
        read = rows.select_columns(list({"prompt", TOOLS_COLUMN, TEMPLATE_COLUMN} & set(rows.column_names)))
        for index, row in enumerate(read):
            where = f"Prompt {index + 1} of the {name} data"
            with about_prompt(row["prompt"], where):
                prompt, offered, own = template.readable_row(row, runs_tools=tools is not None)
            if frame is not None and frame + len(repr(row).encode()) <= max(room, longest):
                continue
            if isinstance(prompt, str):
                tokens = len(tokenizer(prompt, verbose=False)["input_ids"])
            elif isinstance(prompt, list) and prompt and tokenizer.chat_template:
                text = template.render(prompt, tools or offered, own)
                tokens = len(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
            else:
                continue
            frame = tokens if frame is None else frame
            if tokens > longest:
                yield (longest := tokens), prompt, where


@contextmanager
def about_prompt(prompt: object, where: str = "A prompt") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{_named(prompt, where)}: {error}") from None


def _named(prompt: object, where: str) -> str:
    last: Mapping[str, object] = prompt[-1] if isinstance(prompt, list) else {"content": prompt}
    return f"{where} ({reprlib.repr(masked(str(last.get('content'))))})"
