from torch import Tensor

from .stats import BATCH, Estimate, RewardStats, divide


def reinforce_plus_plus_baseline(stats: RewardStats, weights: Tensor, *, eps: float) -> Estimate:
    """R − the group's mean R, standardised over the batch's completions. arXiv 2501.03262."""
    terms = stats.weighted(weights)
    return Estimate(divide(terms, stats.total_std(terms, BATCH), eps))
