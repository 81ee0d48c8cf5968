"""A score that could not be had never helps: neither a completion against its group, nor a mean towards its target."""

import torch
from torch import Tensor

from .bounds import Need


def against_target(values: Tensor, unscored: Tensor, needs: list[Need]) -> Tensor:
    """Judges and classifiers give 0 to 1. Any other reward has whatever range its values show."""
    seen = torch.cat([values[~values.isnan()], values.new_tensor([0, 1])])
    return values.masked_fill(unscored, seen.min() if any(need.at_least is not None for need in needs) else seen.max())


def worst_of_group(values: Tensor, unscored: Tensor, size: int, sign: float) -> Tensor:
    """A group that has no score at all stays without."""
    lowest = (sign * values).view(-1, size).nan_to_num(torch.inf).amin(1).repeat_interleave(size)
    return values.where(~unscored | lowest.isinf(), sign * lowest)


def uncut_lengths(lengths: Tensor, cut_off: Tensor, needs: list[Need]) -> Tensor:
    """A completion that was cut off counts as twice as long, or as twice its upper bound if that is more."""
    if all(need.at_most is None for need in needs):
        return lengths
    bound = max((need.at_most for need in needs if isinstance(need.at_most, float)), default=0.0)
    return lengths.where(~cut_off | (lengths == 0), 2 * lengths.clamp(min=bound))
