"""Render each prompt with the tools in its row's `tools` column. TRL knows only the tools that it can run."""

import warnings

import torch
from torch import Tensor

from ...data.tools import TOOLS_COLUMN, Tools, tools_of
from ..attach.adapter import TRL, Tokenized
from ..rollout import Inputs


class RowTools:
    def __init__(self, trl: TRL) -> None:
        self._trl = trl
        self.offered: list[Tools] = []  # For each row of the latest batch. Empty if TRL runs tools of its own.
        self._tools: list[Tools] = []
        self._template_checked = False

    def begin(self, rows: Inputs) -> None:
        """TRL hands on only the prompts of a batch, in the order of its rows."""
        runs_tools = self._trl.tools or self._trl.environment_factories is not None
        self._tools = self.offered = [] if runs_tools else [tools_of(row.get(TOOLS_COLUMN)) or [] for row in rows]

    def tokenize(self, prompts: list[object]) -> Tokenized:
        offered, self._tools = self._tools, []
        if not any(offered) or isinstance(prompts[0], str):
            return self._trl.tokenize(prompts)
        rows = list(zip(prompts, offered, strict=True))
        if not self._template_checked:
            self._check_template(*next((prompt, tools) for prompt, tools in rows if tools))
        return _joined([self._trl.tokenize_offering(tools, [prompt]) for prompt, tools in rows])

    def _check_template(self, prompt: object, tools: Tools) -> None:
        self._template_checked = True
        if self._trl.tokenize_offering(tools, [prompt])[0] == self._trl.tokenize([prompt])[0]:
            warnings.warn(
                "The model's chat template ignores tools, so the `tools` column is not in the prompts. Use a template "
                "that writes them, or name the column in prompt_template.",
                stacklevel=2,
            )


def _joined(parts: list[Tokenized]) -> Tokenized:
    """Single prompts as one batch. A processor's extra fields are tensors over images, or lists over prompts."""
    images = [own[0] if own else None for _, own, _ in parts]
    fields: dict[str, Tensor | list[object]] = {}
    for key in dict.fromkeys(key for _, _, own in parts for key in own):
        values = [own[key] for _, _, own in parts if key in own]
        tensors = [value for value in values if isinstance(value, Tensor)]
        fields[key] = torch.cat(tensors) if tensors else [row for value in values for row in value]
    return [ids[0] for ids, _, _ in parts], images if any(images) else None, fields
