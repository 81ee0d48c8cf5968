"""Rows of prompts and completions as one sequence, with each distinct prompt once and no padding."""

from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .attention import Kernel, additive, model_inputs
from .recurrent import Grid, Mixer, State, rows_of

FREE_PADDING = 256  # Tokens of padding that cost less than another call of the attention kernel.


def find_groups(ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Number the distinct rows by first appearance. Returns each row's number and each number's first row."""
    numbers: dict[tuple[int, ...], int] = {}
    groups = [numbers.setdefault(tuple(row), len(numbers)) for row in ids.masked_fill(mask == 0, -1).tolist()]
    first_rows = [groups.index(number) for number in range(len(numbers))]
    return torch.tensor(groups, device=ids.device), torch.tensor(first_rows, device=ids.device)


class Segment(NamedTuple):
    """Places in the packed sequence: tokens that attend causally, and the earlier ones that they also see."""

    context: Tensor
    queries: Tensor


def _by_length(segments: list[Segment]) -> list[list[Segment]]:
    """Split segments into as few blocks as keep each block's padding small."""
    blocks: list[list[Segment]] = []
    context = queries = real = 0
    for segment in sorted(segments, key=lambda each: -len(each.context) - len(each.queries)):
        own = len(segment.context), len(segment.queries)
        context, queries, real = max(context, own[0]), max(queries, own[1]), real + sum(own)
        if not blocks or (len(blocks[-1]) + 1) * (context + queries) - real > max(FREE_PADDING, real // 8):
            blocks.append([])
            (context, queries), real = own, sum(own)
        blocks[-1].append(segment)
    return blocks


class _Block:
    """Segments that go into one call of the kernel. A cell holds a place in the packed sequence, or -1 for padding."""

    def __init__(self, segments: list[Segment]) -> None:
        contexts, queries = zip(*segments, strict=True)
        self._context = pad_sequence(list(contexts), batch_first=True, padding_value=-1, padding_side="left")
        self.queries = pad_sequence(list(queries), batch_first=True, padding_value=-1)
        self.keys = torch.cat([self._context, self.queries], dim=1)
        self._masks: dict[tuple[int | None, torch.device, torch.dtype], Tensor] = {}

    def mask(self, window: int | None, like: Tensor) -> Tensor | None:
        """None where a causal kernel needs none."""
        queries, keys = self.queries.size(1), self.keys.size(1)
        if queries == keys and not (window and window < keys):
            return None
        name = (window, like.device, like.dtype)
        if name not in self._masks:
            visible = like.new_ones(1, 1, queries, keys, dtype=torch.bool).tril(keys - queries)
            if window:
                visible = visible.triu(keys - queries - window + 1)
            if (self._context < 0).any():  # The queries' padding lies in the future of every real token.
                visible = visible & F.pad(self._context >= 0, (0, queries), value=True).to(like.device)[:, None, None]
            self._masks[name] = additive(visible, like)
        return self._masks[name]


def _take(states: Tensor, index: Tensor, grids: list[Tensor]) -> list[Tensor]:
    """Arrange packed [1, heads, tokens, features] states as [rows, heads, columns, features], for each grid."""
    # Of the ways to gather, this one has a backward pass that is fast and deterministic on every device.
    cells = F.embedding(index.to(states.device), states.transpose(1, 2).reshape(states.size(2), -1))
    parts = cells.split([grid.numel() for grid in grids]) if len(grids) > 1 else [cells]
    pairs = zip(parts, grids, strict=True)
    return [part.view(*grid.shape, states.size(1), -1).transpose(1, 2) for part, grid in pairs]


def _first_cells(cells: list[Tensor], tokens: int) -> Tensor:
    """For each packed token, the first of the cells that compute it."""
    flat = torch.cat([each.flatten() for each in cells])
    order, real = torch.arange(len(flat)), flat >= 0
    return order.new_full((tokens,), len(order)).scatter_reduce_(0, flat[real], order[real], "amin")


class _Grids:
    """Runs of packed tokens as rows for a recurrent layer, in blocks of similar lengths or else in one."""

    def __init__(self, runs: list[Tensor], side: str, device: torch.device, by_length: bool = True) -> None:
        segments = [Segment(run[:0], run) for run in runs]
        numbers = {id(each): number for number, each in enumerate(segments)}
        blocks = _by_length(segments) if by_length else [segments]
        members = [torch.tensor([numbers[id(each)] for each in block]) for block in blocks]
        self.members, self.places = [each.to(device) for each in members], torch.cat(members).argsort().to(device)
        # With one column, a layer would take the kernel for decoding, which has no backward pass.
        wide = torch.full((2,), -1)
        self.cells = [pad_sequence([*(e.queries for e in block), wide], True, -1, side)[:-1] for block in blocks]
        masks = [(each >= 0).to(device) if side == "left" and each.min() < 0 else None for each in self.cells]
        self.grids = [Grid(each.clamp(min=0).to(device), mask) for each, mask in zip(self.cells, masks, strict=True)]

    def read(self, mixer: Mixer, hidden: Tensor) -> tuple[list[Tensor], list[State]]:
        """Each block's outputs, and the state that it ends in."""
        states = [State() for _ in self.grids]
        return [mixer.on(grid, hidden, state) for grid, state in zip(self.grids, states, strict=True)], states


class Packing:
    """Rows, each a left-padded stem followed by a right-padded branch. Rows with equal stems share them.

    The sequence holds the distinct stems and then every branch. Only attention and recurrent layers see the rows
    again, in blocks of similar lengths.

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
        places = torch.arange(self.ids.size(1)).split(torch.cat([stem_mask.sum(1), branch_mask.sum(1)]).tolist())
        stems, branches = places[: len(first)], places[len(first) :]
        self._stems, self._groups = stems, groups
        self._rows = [Segment(stems[group], own) for group, own in zip(groups.tolist(), branches, strict=True)]

        members: list[list[Segment]] = [[] for _ in stems]
        for group, row in zip(groups.tolist(), self._rows, strict=True):
            members[group].append(row)
        causal, masked = [], []
        for stem, rows in zip(stems, members, strict=True):
            if len(rows) == 1 or len(stem) <= max(len(row.queries) for row in rows):
                # Attending from a short stem again costs less than a mask does: causal kernels skip half the work.
                causal += [Segment(stem[:0], torch.cat(row)) for row in rows]
            else:
                causal.append(Segment(stem[:0], stem))
                masked += rows
        self._blocks = [_Block(segments) for segments in (*_by_length(causal), *_by_length(masked))]

        queries = torch.cat([block.queries.flatten() for block in self._blocks])
        keys = torch.cat([block.keys.flatten() for block in self._blocks])
        sources = _first_cells([queries], self.ids.size(1))
        self._queries, self._keys, self._sources = (
            each.clamp(min=0).to(ids.device) for each in (queries, keys, sources)
        )

    @cached_property
    def rows(self) -> Tensor:
        """Each row's places in the sequence, on the CPU, padded on the left with 0."""
        return pad_sequence([torch.cat(row) for row in self._rows], batch_first=True, padding_side="left")

    def inputs(self) -> dict[str, Any]:
        return model_inputs(self, self.ids, self.positions)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        queries = _take(query, self._queries, [block.queries for block in self._blocks])
        keys, values = (_take(states, self._keys, [block.keys for block in self._blocks]) for states in (key, value))
        cells = []
        for block, *states in zip(self._blocks, queries, keys, values, strict=True):
            mask = block.mask(kernel.window, query)
            output = kernel(states[0], states[1], states[2], mask, causal=mask is None)
            cells.append(output.transpose(1, 2).reshape(block.queries.numel(), -1))
        return _packed(cells, self._sources).view(1, query.size(2), query.size(1), -1)

    def recur(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        if not mixer.takes_state:
            whole, sources = self._whole
            return _packed([mixer.on(whole.grids[0], hidden)], sources)
        stems, branches, sources = self._parted
        cells, states = stems.read(mixer, hidden)
        for grid, members in zip(branches.grids, branches.members, strict=True):
            cells.append(mixer.on(grid, hidden, rows_of(states, stems.places[self._groups[members]])))
        return _packed(cells, sources)

    def read(self, mixer: Mixer, hidden: Tensor, rows: Tensor) -> tuple[Tensor, State]:
        """As `recur`, with the state that these `rows` end in."""
        blocks, sources = self._in_blocks
        cells, states = blocks.read(mixer, hidden)
        return _packed(cells, sources), rows_of(states, blocks.places[rows])

    @cached_property
    def _parted(self) -> tuple[_Grids, _Grids, Tensor]:
        stems = _Grids(list(self._stems), "left", self.ids.device)
        branches = _Grids([row.queries for row in self._rows], "right", self.ids.device)
        return stems, branches, _first_cells(stems.cells + branches.cells, self.ids.size(1)).to(self.ids.device)

    @cached_property
    def _whole(self) -> tuple[_Grids, Tensor]:
        return self._as_rows(by_length=False)

    @cached_property
    def _in_blocks(self) -> tuple[_Grids, Tensor]:
        return self._as_rows(by_length=True)

    def _as_rows(self, by_length: bool) -> tuple[_Grids, Tensor]:
        rows = _Grids([torch.cat(row) for row in self._rows], "left", self.ids.device, by_length)
        return rows, _first_cells(rows.cells, self.ids.size(1)).to(self.ids.device)


def _packed(cells: list[Tensor], sources: Tensor) -> Tensor:
    return F.embedding(sources.to(cells[0].device), torch.cat(cells) if len(cells) > 1 else cells[0])[None]
