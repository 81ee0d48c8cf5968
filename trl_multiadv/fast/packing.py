"""Rows of prompts and completions as one sequence, with each distinct prompt once and no padding."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .attention import Kernel, additive, model_inputs


def find_groups(ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Number the distinct rows by first appearance. Returns each row's number and each number's first row."""
    numbers: dict[tuple[int, ...], int] = {}
    groups = [numbers.setdefault(tuple(row), len(numbers)) for row in ids.masked_fill(mask == 0, -1).tolist()]
    first_rows = [groups.index(number) for number in range(len(numbers))]
    return torch.tensor(groups, device=ids.device), torch.tensor(first_rows, device=ids.device)


def _number(mask: Tensor, start: int = 0) -> Tensor:
    """Count the true cells in reading order, from `start`. The other cells get -1."""
    return (mask.flatten().cumsum(0).view_as(mask) + start - 1).masked_fill(~mask, -1)


def _left_aligned(index: Tensor) -> Tensor:
    return pad_sequence([row[row >= 0] for row in index], batch_first=True, padding_value=-1)


def take(states: Tensor, index: Tensor) -> Tensor:
    """Arrange packed [1, heads, tokens, features] states as [rows, heads, columns, features]."""
    # Of the ways to gather, this one has a backward pass that is fast and deterministic on every device.
    rows = F.embedding(index.to(states.device), states[0].transpose(0, 1).flatten(1))
    return rows.unflatten(-1, (states.size(1), -1)).transpose(1, 2)


class Packing:
    """Rows, each a left-padded stem followed by a right-padded branch. Rows with equal stems share them.

    The sequence holds the distinct stems and then every branch. Only attention sees the rows again.

    Args:
        ids, mask, positions: [rows, columns], with a boolean mask.
        split: the column at which the branches start.
    """

    def __init__(self, ids: Tensor, mask: Tensor, positions: Tensor, split: int) -> None:
        groups, first = find_groups(ids[:, :split], mask[:, :split])
        stem_mask, branch_mask = mask[first, :split], mask[:, split:]
        self.ids, self.positions = (
            torch.cat([values[first, :split][stem_mask], values[:, split:][branch_mask]])[None]
            for values in (ids, positions)
        )
        # Each cell of these grids holds a place in the packed sequence, or -1 for padding.
        stem_width, branch_width = int(stem_mask.sum(1).max()), int(branch_mask.sum(1).max())
        stems = _number(stem_mask)[:, split - stem_width :]
        branches = _number(branch_mask, int(stem_mask.sum()))[:, :branch_width]
        rows = torch.cat([stems[groups], branches], dim=1)
        self._real = rows >= 0
        self.rows = rows.clamp(min=0)

        if stem_width <= branch_width or len(first) == len(ids):
            # Attending from a short stem again costs less than a mask does, since causal kernels skip half the work.
            grids = [_left_aligned(rows)]
        else:
            grids = [_left_aligned(stems), branches]
        self._causal, *self._branches = (grid.clamp(min=0) for grid in grids)
        self._masks: dict[tuple, Tensor] = {}

        # For each packed token, the first cell that computes it.
        cells = torch.cat([grid.flatten() for grid in grids])
        order = torch.arange(len(cells), device=cells.device)
        self._sources = order.new_full((self.ids.size(1),), len(cells))
        self._sources.scatter_reduce_(0, cells[cells >= 0], order[cells >= 0], "amin")

    def inputs(self) -> dict[str, Any]:
        return model_inputs(self, self.ids, self.positions)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        width = self._causal.size(1)
        mask = None
        if kernel.window and kernel.window < width:
            mask = self._mask(width, width, kernel.window, query)
        queries, keys, values = (take(states, self._causal) for states in (query, key, value))
        outputs = [kernel(queries, keys, values, mask, causal=mask is None)]
        for branches in self._branches:
            mask = self._mask(branches.size(1), self.rows.size(1), kernel.window, query)
            outputs.append(kernel(take(query, branches), take(key, self.rows), take(value, self.rows), mask))
        cells = [output.transpose(1, 2).flatten(2).flatten(0, 1) for output in outputs]
        packed = F.embedding(self._sources.to(query.device), torch.cat(cells) if self._branches else cells[0])
        return packed.view(1, query.size(2), query.size(1), -1)

    def _mask(self, queries: int, keys: int, window: int | None, like: Tensor) -> Tensor:
        """Which of `keys` columns the last `queries` of them see."""
        name = (queries, keys, window, like.device, like.dtype)
        if name not in self._masks:
            visible = self._real.new_ones(1, 1, queries, keys).tril(keys - queries)
            if window:
                visible = visible.triu(keys - queries - window + 1)
            if queries < keys and not self._real[:, 0].all():
                # Only the stems' padding needs hiding. The branches' padding lies in the future of every real token.
                visible = visible & (self._real.cumsum(1) > 0)[:, None, None]
            self._masks[name] = additive(visible, like)
        return self._masks[name]
