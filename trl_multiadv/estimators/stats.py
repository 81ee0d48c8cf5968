"""The statistics that every estimator starts from. Missing values, ties and precision are handled here, once.

Tensors are float64, shaped [..., prompts, generations, rewards]; leading dimensions are independent batches.
A reduced dimension is kept with size 1, so everything broadcasts against the rewards.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

GROUP = (-2,)
BATCH = (-3, -2)

# Rewards pass through float32 in every trainer, so a smaller relative difference is rounding and not signal.
TIE = 4 * torch.finfo(torch.float32).eps
_FLOAT64_RESIDUE = 1e-12

Scale = str | Sequence[str]


class Estimate(NamedTuple):
    """An estimator's result: each reward's term of the advantage, and per group what it decided on the way."""

    contributions: Tensor
    effective_weights: Tensor | None = None
    shrinkage: Tensor | None = None


class Moments:
    """Each reward's mean and spread over `dims`. `centred` is exactly 0 where a reward is missing or constant."""

    def __init__(self, values: Tensor, dims: tuple[int, ...], ddof: int) -> None:
        present = ~values.isnan()
        filled = values.masked_fill(~present, 0)
        self.count = present.sum(dims, keepdim=True).to(values.dtype)
        self.mean = filled.sum(dims, keepdim=True) / self.count.clamp(min=1)
        rounding = TIE * filled.abs().amax(dims, keepdim=True)
        self.varies = value_range(values, present, dims) > rounding
        self.rounding = rounding * self.varies
        self.centred = torch.where(present & self.varies, filled - self.mean, 0)
        self.std = root_mean_square(self.centred, self.count - ddof, dims)


class RewardStats:
    """The rewards of a batch, with their moments within each group and over the batch."""

    def __init__(self, rewards: Tensor, ddof: int = 1, names: Sequence[str] = ()) -> None:
        self.rewards = rewards
        self.names = names or range(rewards.shape[-1])  # For errors.
        self.ddof = ddof
        self.present = ~rewards.isnan()
        self.scored = self.present.any(-1, keepdim=True)
        self.group = Moments(rewards, GROUP, ddof)

    @cached_property
    def batch(self) -> Moments:
        return Moments(self.rewards, BATCH, self.ddof)

    def weighted(self, weights: Tensor, dims: tuple[int, ...] = GROUP) -> Tensor:
        """w_k (r_k − μ_k), adding up to exactly 0 in a group, or a batch, whose total rewards tie."""
        moments = self.group if dims == GROUP else self.batch
        terms = weights * moments.centred
        return cancel(terms, self.totals_tie(terms, weights.abs() * moments.rounding, dims))

    def centre(self, terms: Tensor, among: Tensor) -> Tensor:
        """Give each reward's terms the mean 0 over the batch. Those not `among` the completions become 0.

        So do those of a reward that is missing, or alone in its group.
        """
        counted = among & self.present & (self.group.count > 1)
        terms = terms * counted
        return terms - counted * total(terms, BATCH) / counted.sum(BATCH, keepdim=True).clamp(min=1)

    def totals_tie(self, terms: Tensor, rounding: Tensor, dims: tuple[int, ...] = GROUP) -> Tensor:
        """Per group or batch, whether the sums of `terms` differ by no more than the rounding of their operands."""
        return value_range(terms.sum(-1, keepdim=True), self.scored, dims) <= rounding.sum(-1, keepdim=True)

    def total_std(self, terms: Tensor, dims: tuple[int, ...]) -> Tensor:
        """The standard deviation of the sum of centred `terms`, over the completions that have any reward."""
        return root_mean_square(total(terms), self.scored.sum(dims, keepdim=True) - self.ddof, dims)


def divide(values: Tensor, std: Tensor, eps: float) -> Tensor:
    """values / (std + eps), and 0 where there is no spread to divide by."""
    return torch.where(std > 0, values / (std + eps), 0)


def total(terms: Tensor, dims: tuple[int, ...] = (-1,)) -> Tensor:
    """Sum, by default over rewards. Terms that cancel give exactly 0, so that nothing can amplify a residue."""
    summed = terms.sum(dims, keepdim=True)
    return summed.masked_fill(summed.abs() <= _FLOAT64_RESIDUE * terms.abs().sum(dims, keepdim=True), 0)


def cancel(terms: Tensor, where: Tensor) -> Tensor:
    """Spread the residue of nearly cancelling terms over them: they still show the conflict, and add up to 0."""
    size = terms.abs()
    residue = terms.sum(-1, keepdim=True) * divide(size, size.sum(-1, keepdim=True), 0)
    return torch.where(where, terms - residue, terms)


def has_scale(scale: Scale, value: str, like: Tensor) -> Tensor:
    """Per reward, whether its `scale` is `value`."""
    return torch.tensor([each == value for each in ([scale] if isinstance(scale, str) else scale)], device=like.device)


def value_range(values: Tensor, present: Tensor, dims: tuple[int, ...]) -> Tensor:
    highest = values.masked_fill(~present, -torch.inf).amax(dims, keepdim=True)
    return highest - values.masked_fill(~present, torch.inf).amin(dims, keepdim=True)


def root_mean_square(values: Tensor, count: Tensor, dims: tuple[int, ...]) -> Tensor:
    # Squaring values scaled to at most 1 can neither overflow nor vanish.
    unit = values.detach().abs().amax(dims, keepdim=True)
    varies = unit > 0
    squares = (values / torch.where(varies, unit, 1)).square().sum(dims, keepdim=True)
    return unit * torch.where(varies, squares / count.clamp(min=1), 1).sqrt()
