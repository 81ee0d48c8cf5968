from torch import Tensor

from .advantage_sum import advantage_sum
from .stats import BATCH, GROUP, TIE, Estimate, RewardStats, Scale, divide, root_mean_square, total


def gd2po(stats: RewardStats, weights: Tensor, *, eps: float, scale: Scale) -> Estimate:
    """GDPO without the completions on which rewards disagree. GD²PO's hard filter, arXiv 2606.16771.

    The others get q Σ w_k z_k, standardised over the kept ones of the batch. q is the share that their group keeps.
    """
    off_the_mean = stats.group.centred.abs() > stats.group.rounding / 2
    pulls = weights * stats.group.centred * off_the_mean
    kept = stats.scored & ~((pulls > 0).any(-1, keepdim=True) & (pulls < 0).any(-1, keepdim=True))
    share = kept.sum(GROUP, keepdim=True).to(weights.dtype) / stats.scored.sum(GROUP, keepdim=True).clamp(min=1)
    terms, exact = (share * advantage_sum(stats, weights, eps=each, scale=scale).contributions for each in (eps, 0))

    # Where all the kept ones are equal but for eps, the batch step would amplify that residue.
    tie = stats.totals_tie(stats.centre(exact, kept), TIE * exact.abs().amax(BATCH, keepdim=True), BATCH)
    terms = stats.centre(terms, kept & ~tie)
    std = root_mean_square(total(terms), kept.sum(BATCH, keepdim=True) - stats.ddof, BATCH)
    return Estimate(divide(terms, std, eps))
