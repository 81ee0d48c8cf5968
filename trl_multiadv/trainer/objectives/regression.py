"""Regress β log(π / π_ref) onto the advantage: OAPL's loss (arXiv 2602.19362), with the estimator's A as its target.

It needs no probabilities from the policy that sampled. Its minimum is π ∝ π_ref · exp(A / β), which also maximises
E[A] − β KL(π ‖ π_ref), so β is TRL's `beta`, and π_ref is the reference that TRL keeps for it.
"""

from torch import Tensor, nn

from ..rollout import Batch, Rollout, written
from ..sources.reference import logprobs
from .log_ratio import LogRatioLoss


class Regression(LogRatioLoss):
    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        batch = rollout.batch
        batch["num_rows_in_batch"] = self._trl.gather(written(batch).bool().any(-1).sum()).sum()
        if "ref_per_token_logps" not in batch:  # TRL adds them to the batches that it generates, for evaluation.
            batch["ref_per_token_logps"] = logprobs(self._trl, self._trl.logprobs, batch, slice(None), start=True)

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        scores = self._trl.beta * self._log_ratio(model, batch, batch["ref_per_token_logps"]).sum(-1)
        errors = (scores - batch["advantages"]).square() * written(batch).bool().any(-1)
        return self._mean(errors, batch["num_rows_in_batch"])
