"""Regress β log(π / π_ref) onto the advantage: OAPL's loss (arXiv 2602.19362), with the estimator's A as its target.

It needs no probabilities from the policy that sampled. Its minimum is π ∝ π_ref · exp(A / β), which also maximises
E[A] − β KL(π ‖ π_ref), so β is TRL's `beta`, and π_ref is the reference that TRL keeps for it.
"""

from contextlib import AbstractContextManager, nullcontext

import torch
from peft import PeftModel
from torch import Tensor, nn
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.utils import use_adapter

from ...fast.support import adapters_of
from ..rollout import Batch, Rollout, sequences, written
from .log_ratio import LogRatioLoss


class Regression(LogRatioLoss):
    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        batch = rollout.batch
        batch["num_rows_in_batch"] = self._trl.gather(written(batch).bool().any(-1).sum()).sum()
        if "ref_per_token_logps" not in batch:  # TRL adds them to the batches that it generates, for evaluation.
            batch["ref_per_token_logps"] = self._reference_logps(batch)

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        scores = self._trl.beta * self._log_ratio(model, batch, batch["ref_per_token_logps"]).sum(-1)
        errors = (scores - batch["advantages"]).square() * written(batch).bool().any(-1)
        return self._mean(errors, batch["num_rows_in_batch"])

    @torch.no_grad()
    def _reference_logps(self, batch: Batch) -> Tensor:
        trl, policy = self._trl, self._trl.unwrap(self._trl.model)
        # A new adapter is switched off. Of one that was trained before, TRL keeps a copy.
        adapter: AbstractContextManager[object] = nullcontext()
        if isinstance(policy, PeftModel):
            adapter = use_adapter(policy, "ref" if "ref" in adapters_of(policy) else None)
        model, width = trl.model if trl.ref_model is None else trl.ref_model, batch["completion_ids"].size(1)
        options = getattr(trl.args, "gradient_checkpointing_kwargs", None)
        with adapter, disable_gradient_checkpointing(trl.model, options):
            return trl.logprobs(model, *sequences(batch), width, batch_size=trl.args.per_device_train_batch_size)[0]
