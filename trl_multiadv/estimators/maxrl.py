import torch
from torch import Tensor

from .stats import TIE, Estimate, RewardStats, divide


class NegativeTotalError(ValueError):
    """The rewards do not suit the estimator, which is no fault of the rewards."""


def maxrl(stats: RewardStats, weights: Tensor, *, eps: float) -> Estimate:
    """(R − mean R) / (mean R + eps), within the group. MaxRL, arXiv 2602.02710."""
    _refuse_negative_totals(stats, weights)
    means = weights * stats.group.mean
    mean = means.sum(-1, keepdim=True)
    return Estimate(divide(stats.weighted(weights), mean.masked_fill(_is_at_most_zero(means), 0), eps))


def _is_at_most_zero(terms: Tensor) -> Tensor:
    return terms.sum(-1, keepdim=True) <= TIE * terms.abs().sum(-1, keepdim=True)


def _refuse_negative_totals(stats: RewardStats, weights: Tensor) -> None:
    values = torch.where(stats.present, stats.rewards, stats.group.mean)
    terms = weights * values
    negative = stats.scored & ~_is_at_most_zero(-terms)
    if negative.any():
        row = tuple(negative.nonzero()[0, :-1].tolist())
        column = int(terms[row].argmin())
        raise NegativeTotalError(
            f"maxrl divides by a group's mean total reward, so no total may be negative, but one is "
            f"{terms[row].sum():.4g}: reward {stats.names[column]!r} is {values[row][column]:.4g}, with the weight "
            f"{weights.expand_as(terms)[row][column]:.4g}. Score from 0 upwards, or use another estimator."
        )
