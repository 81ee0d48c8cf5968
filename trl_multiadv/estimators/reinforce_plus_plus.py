from torch import Tensor

from .stats import BATCH, Estimate, RewardStats, divide


def reinforce_plus_plus(stats: RewardStats, weights: Tensor, *, eps: float) -> Estimate:
    """R, standardised over the batch's completions whatever their groups. REINFORCE++, arXiv 2501.03262."""
    terms = stats.weighted(weights, BATCH)
    return Estimate(divide(terms, stats.total_std(terms, BATCH), eps))
