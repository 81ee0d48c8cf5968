"""Generalised advantage estimation for PPO (arXiv 1707.06347), with a value for each reward.

Tensors are [completions, tokens, rewards], over the tokens that the model wrote. The trainer's critic gives the values.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .stats import Estimate, RewardStats, Scale, divide, has_scale


def returns(paid: Tensor, gamma: float) -> Tensor:
    """Σ_l γ^l r_{t+l}. `paid` is NaN where a token earns nothing, and the result is NaN where nothing lies ahead."""
    sums = paid.nan_to_num(0)
    for token in reversed(range(paid.size(1) - 1)):
        sums[:, token] += gamma * sums[:, token + 1]
    return sums.masked_fill((~paid.isnan()).flip(1).cumsum(1).flip(1) == 0, torch.nan)


def token_advantages(paid: Tensor, values: Tensor, gamma: float, lam: float) -> Tensor:
    """A_t = Σ_l (γλ)^l δ_{t+l}, with δ_t = r_t + γ V_{t+1} − V_t, and V = 0 after a reward's last payment."""
    values = values.masked_fill(returns(paid, gamma).isnan(), torch.nan)
    following = pad(values.nan_to_num(0), (0, 0, -1, 1))
    return returns(paid.nan_to_num(0) + gamma * following - values, gamma * lam)


def gae(stats: RewardStats, weights: Tensor, *, eps: float, scale: Scale) -> Estimate:
    """Σ w_k z_k, where `stats` are those of the token advantages, and z_k standardises them over the batch's tokens."""
    coefficients = torch.where(has_scale(scale, "none", weights), weights, divide(weights, stats.batch.std, eps))
    return Estimate(coefficients * stats.batch.centred)
