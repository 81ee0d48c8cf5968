import torch
from torch import Tensor

from .advantage_sum import advantage_sum
from .gdpo import gdpo
from .stats import BATCH, Estimate, RewardStats, Scale, divide

_LARGEST_BOOST = 5


def dara(stats: RewardStats, weights: Tensor, *, eps: float, scale: Scale, symmetric: bool) -> Estimate:
    """GDPO, with a boost d_k for a reward that varies in few groups. DARA, arXiv 2610.00574.

    d_k = min(5, √(max π / π_k)), where π_k is the share of groups in which reward k varies. It multiplies the
    positive w_k z_k, or all of them if `symmetric`.
    """
    active = (stats.group.varies & (weights != 0)).sum(BATCH, keepdim=True).to(weights.dtype)
    boost = torch.where(active > 0, (active.amax(-1, keepdim=True) / active).sqrt().clamp(max=_LARGEST_BOOST), 1)
    if symmetric:
        return gdpo(stats, weights * boost, eps=eps, scale=scale)
    terms = advantage_sum(stats, weights, eps=eps, scale=scale).contributions
    terms = terms + stats.centre((boost - 1) * terms.clamp(min=0), stats.scored)  # The rest has mean 0 already.
    return Estimate(divide(terms, stats.total_std(terms, BATCH), eps))
