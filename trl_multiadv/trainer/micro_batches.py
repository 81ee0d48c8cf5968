"""Rearrange TRL's shuffled micro-batches so that rows with the same prompt meet."""

import math
from typing import cast

import torch
from torch.nn.utils.rnn import pad_sequence

from ..fast.packing import find_groups
from .rollout import Batch, tensors


def by_prompt(batches: list[Batch], accumulation_steps: int) -> list[Batch]:
    # A run of this many micro-batches never straddles an optimizer step, so every step keeps the rows TRL gave it.
    span = math.gcd(len(batches), accumulation_steps)
    if span == 1 or any("pixel_values" in batch for batch in batches):
        return batches
    return [new for start in range(0, len(batches), span) for new in _regroup(batches[start : start + span])]


def _regroup(batches: list[Batch]) -> list[Batch]:
    """The same rows in as many batches, ordered by prompt. Batches with more than tensors of rows stay as they are."""
    size, parts = len(batches[0]["prompt_ids"]), [tensors(batch) for batch in batches]
    if len(parts[0]) < len(batches[0]) or any(value.ndim and len(value) != size for value in parts[0].values()):
        return batches
    columns = {}
    for name, value in parts[0].items():
        if value.ndim == 1:
            columns[name] = torch.cat([part[name] for part in parts])
        elif value.ndim:
            # TRL trims each batch to its own longest completion.
            rows = [row for part in parts for row in part[name]]
            columns[name] = pad_sequence(rows, batch_first=True, padding_value=-1 if name == "sampling_mask" else 0)
    groups, _ = find_groups(columns["prompt_ids"], columns["prompt_mask"])
    return [
        cast(Batch, part | {name: values[chosen] for name, values in columns.items()})
        for part, chosen in zip(parts, groups.argsort(stable=True).split(size), strict=True)
    ]
