"""Tokenize each prompt as its row has it, with the row's tools and template options. TRL knows only its own."""

import torch
from torch import Tensor

from ...data.tools import TEMPLATE_COLUMN, TOOLS_COLUMN, Tools, tools_of
from ..attach.adapter import TextView, Tokenized
from ..prompts.context import about_prompt
from ..prompts.template import ChatTemplate
from ..rollout import Inputs


class RowPrompts:
    def __init__(self, trl: TextView) -> None:
        self._trl = trl
        options = {**(trl.args.chat_template_kwargs or {}), "chat_template": trl.chat_template}  # type: ignore[dict-item]
        self.template = ChatTemplate(trl.processor, options, in_parts=trl.reads_images)
        self.runs_tools = bool(trl.tools) or trl.environment_factories is not None
        self.offered: list[Tools] = []  # For each row of the latest batch. Empty if TRL runs tools of its own.
        self._rows: Inputs = []

    def begin(self, rows: Inputs) -> None:
        """TRL hands on only the prompts of a batch, in the order of its rows."""
        self._rows = [{name: row.get(name) for name in (TOOLS_COLUMN, TEMPLATE_COLUMN)} for row in rows]
        self.offered = [] if self.runs_tools else [tools_of(row[TOOLS_COLUMN]) or [] for row in self._rows]

    def tokenize(self, prompts: list[object]) -> Tokenized:
        trl, rows, self._rows = self._trl, self._rows or [{}] * len(prompts), []
        read = []
        for prompt, row in zip(prompts, rows, strict=True):
            with about_prompt(prompt):
                read.append(self.template.readable_row(row | {"prompt": prompt}, self.runs_tools))
                if read[-1][2] and self.runs_tools:  # TRL writes the later turns with its own options.
                    raise ValueError(f"with tools to run, set {TEMPLATE_COLUMN} for the whole run, not in a column.")
        if any(tools or own for _, tools, own in read):
            return _joined([trl.tokenize_with(tools, own, [prompt]) for prompt, tools, own in read])
        ids, images, fields = trl.tokenize([prompt for prompt, *_ in read])
        if isinstance(prompts[0], str):  # Text that has been through a template has its own first token.
            ids = [each[1:] if each[:2] == [trl.tokenizer.bos_token_id] * 2 else each for each in ids]
        return ids, images, fields


def _joined(parts: list[Tokenized]) -> Tokenized:
    """Single prompts as one batch. A processor's extra fields are tensors over images, or lists over prompts."""
    images = [own[0] if own else None for _, own, _ in parts]
    fields: dict[str, Tensor | list[object]] = {}
    for key in dict.fromkeys(key for _, _, own in parts for key in own):
        values = [own[key] for _, _, own in parts if key in own]
        tensors = [value for value in values if isinstance(value, Tensor)]
        fields[key] = torch.cat(tensors) if tensors else [row for value in values for row in value]
    return [ids[0] for ids, _, _ in parts], images if any(images) else None, fields
