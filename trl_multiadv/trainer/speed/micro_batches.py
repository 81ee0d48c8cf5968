"""Rearrange TRL's shuffled micro-batches so that rows with the same prompt meet, and put them back."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...fast.packing import find_groups
from ..rollout import Batch, tensors
from .skipping import FORWARD_SHARE, idle_rows

_ORIGIN = "shuffled_position"


def span(micro_batches: int, accumulation_steps: int) -> int:
    """A run of this many micro-batches never straddles an optimizer step."""
    return math.gcd(micro_batches, accumulation_steps)


def by_prompt(batches: list[Batch], accumulation_steps: int, skipping: bool = False) -> list[Batch]:
    """Every optimizer step keeps the rows that TRL gave it. `skipping` says that rows of advantage 0 cost less."""
    count = span(len(batches), accumulation_steps)
    if count == 1 or any("pixel_values" in batch for batch in batches):
        return batches
    return [new for at in range(0, len(batches), count) for new in _regroup(batches[at : at + count], skipping)]


def as_shuffled(batches: Sequence[Batch]) -> Sequence[Batch]:
    """Undo `by_prompt` for one span, along with any tensors of rows that were added since."""
    if _ORIGIN not in batches[0]:
        return batches
    columns = joined(batches)
    return _split(batches, columns, columns[_ORIGIN].argsort().view(len(batches), -1))


def _regroup(batches: list[Batch], skipping: bool) -> list[Batch]:
    """The same rows in as many batches, ordered by prompt. Batches with more than tensors of rows stay as they are.

    Ranks wait for each other at every micro-batch. TRL's go from short completions to long ones on every rank, so
    that like meets like. Ours go from little work to much.
    """
    size, first = len(batches[0]["prompt_ids"]), tensors(batches[0])
    if len(first) < len(batches[0]) or any(value.ndim and len(value) != size for value in first.values()):
        return batches
    columns = joined(batches)
    groups, _ = find_groups(columns["prompt_ids"], columns["prompt_mask"])
    columns[_ORIGIN] = torch.arange(len(groups), device=groups.device)
    sizes = groups.bincount()
    work = columns["completion_mask"].sum(1) + columns["prompt_mask"].sum(1) / sizes[groups].clamp(max=size)
    if skipping:
        work = torch.where(idle_rows(columns), work * FORWARD_SHARE, work)
    # Whole numbers add up alike in any order, so a GPU gives the same arrangement every time.
    work = work.round().long()
    places = (torch.zeros_like(sizes).index_add_(0, groups, work) / sizes).argsort(stable=True).argsort()
    order = places[groups].argsort(stable=True).view(len(batches), size)
    return _split(batches, columns, order[work[order].sum(1).argsort(stable=True)])


def joined(batches: Sequence[Batch]) -> dict[str, Tensor]:
    parts, columns = [tensors(batch) for batch in batches], {}
    for name, value in parts[0].items():
        if value.ndim == 1:
            columns[name] = torch.cat([part[name] for part in parts])
        elif value.ndim:
            # TRL trims each batch to its own longest completion.
            rows = [row for part in parts for row in part[name]]
            columns[name] = pad_sequence(rows, batch_first=True, padding_value=-1 if name == "sampling_mask" else 0)
    return columns


def _split(batches: Sequence[Batch], columns: dict[str, Tensor], order: Tensor) -> list[Batch]:
    """`order` is [batches, rows]."""
    return [
        cast(Batch, tensors(batch) | {name: values[chosen] for name, values in columns.items()})
        for batch, chosen in zip(batches, order, strict=True)
    ]
