"""Fill in the scores of a batch that could not be had."""

import torch
from torch import Tensor

from ...targets.unknown import against_target, uncut_lengths, worst_of_group
from ..setup import Setup
from .scoring import BatchScores


def with_unknowns(scores: BatchScores, cut_off: Tensor, size: int, setup: Setup) -> Tensor:
    """[completions of all ranks, rewards], in groups of `size`."""
    columns = []
    for at, spec in enumerate(setup.rewards):
        values, unscored, failed = scores.rewards[:, at], scores.unscored[:, at], scores.gate_failed[:, at]
        needs = [need for column, need in setup.needs.items() if setup.owners[column] == spec.name]
        if failed.any():  # The rest of a group may have been scored on another rank.
            values = worst_of_group(values, failed, size, spec.sign)
        if unscored.any() and needs:
            values = against_target(values, unscored, needs)
        elif unscored.any():
            values = worst_of_group(values, unscored, size, spec.sign)
        if spec.counts_tokens:
            values = uncut_lengths(values, cut_off, needs)
        elif spec.max_tokens and any(need.at_least is not None for need in needs):
            values = values.where(~cut_off, values.clamp(max=spec.overlong))
        columns.append(values)
    return torch.stack(columns, dim=1)
