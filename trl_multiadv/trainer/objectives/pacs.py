"""PACS (arXiv 2509.02522): predict each completion's reward, as a label, from the policy's own log-ratios."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid
from trl.trainer.utils import split_tensor_dict

from ..rollout import Batch, Rollout, written
from .log_ratio import LogRatioLoss


class Pacs(LogRatioLoss):
    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        labels = pacs_labels(rollout.rewards, weights, self._setup.names)
        rollout.batch["pacs_labels"] = rollout.own(labels, padding=torch.nan)

    def arrange(self, batch: Batch, shuffled: list[Batch]) -> list[Batch]:
        """Groups stay whole. The sampler has already shuffled them."""
        return split_tensor_dict(batch, len(shuffled))

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        trl = self._trl
        scores = self._setup.options.pacs_beta * self._log_ratio(model, batch).sum(-1)
        labels = batch["pacs_labels"].masked_fill(~written(batch).bool().any(-1), torch.nan)
        # In evaluation h = 0, whatever the groups.
        size, accumulation = (trl.num_generations, trl.accumulation_steps) if trl.training else (len(labels), 1)
        return pacs_loss(scores.view(-1, size), labels.view(-1, size)) / accumulation


def pacs_labels(rewards: Tensor, weights: Tensor, names: Sequence[str]) -> Tensor:
    """The weighted mean of the rewards that each completion has, or NaN. `rewards` is [completions, rewards]."""
    if (weights < 0).any():
        raise ValueError(f"loss_type='pacs' needs weights of at least 0, not {weights.tolist()}.")
    outside = ((rewards < 0) | (rewards > 1)) & (weights != 0)
    if outside.any():
        row, column = outside.nonzero()[0].tolist()
        raise ValueError(
            f"Reward {names[column]!r} returned {rewards[row, column]:g}, but loss_type='pacs' reads rewards as labels "
            "from 0 to 1. Rescale it."
        )
    return (rewards * weights).nansum(-1) / (~rewards.isnan() * weights).sum(-1)


def pacs_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Class-balanced cross-entropy of σ(ψ) against the labels, where ψ = h − the mean h of the group's others.

    `scores` (h) and `labels` are [groups, generations]. A completion whose label is NaN is left out of its group.
    """
    counted = ~labels.isnan()
    counted = counted & (counted.sum(-1, keepdim=True) > 1)
    size = counted.sum(-1, keepdim=True)
    scores = scores * counted
    logits = scores - (scores.sum(-1, keepdim=True) - scores) / (size - 1).clamp(min=1)

    # A label between 0 and 1 belongs to both classes, in part. Each class present gets an equal share of the group.
    membership = torch.stack([labels, 1 - labels]).nan_to_num(0) * counted
    counts = membership.sum(-1, keepdim=True)
    class_weights = torch.where(counts > 0, size / ((counts > 0).sum(0) * counts), 0)
    return -(class_weights * membership * logsigmoid(torch.stack([logits, -logits]))).sum(0).mean()
