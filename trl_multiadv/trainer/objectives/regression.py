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
from ..adapter import TRL
from ..checks import Setup
from ..fast_path import FastPath
from ..micro_batches import by_prompt
from ..rollout import Batch, Rollout, sequences, written
from .log_ratio import log_ratio, refuse_extra_inputs


class Regression:
    def __init__(self, trl: TRL, fast: FastPath, setup: Setup) -> None:
        self._trl, self._fast = trl, fast

    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        batch = rollout.batch
        refuse_extra_inputs(self._trl, batch, "recorded_rollouts")
        batch["num_rows_in_batch"] = self._trl.gather(written(batch).bool().any(-1).sum()).sum()
        if "ref_per_token_logps" not in batch:  # TRL adds them to the batches that it generates, for evaluation.
            batch["ref_per_token_logps"] = self._reference_logps(batch)

    def arrange(self, batch: Batch, shuffled: list[Batch]) -> list[Batch]:
        return by_prompt(shuffled, self._trl.args.gradient_accumulation_steps) if self._fast.enabled else shuffled

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        trl = self._trl
        scores = trl.beta * log_ratio(trl, model, batch, batch["ref_per_token_logps"]).sum(-1)
        errors = (scores - batch["advantages"]).square() * written(batch).bool().any(-1)
        steps, accumulation = (trl.args.steps_per_generation, trl.accumulation_steps) if trl.training else (1, 1)
        parts = trl.accelerator.num_processes * steps
        return errors.sum() / (batch["num_rows_in_batch"].clamp(min=1) / parts) / accumulation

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
