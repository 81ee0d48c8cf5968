"""The starting model's log-probabilities, and how far the policy has moved from them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from peft import PeftModel
from torch import Tensor
from trl.trainer.utils import use_adapter

from ...fast.logprobs import LogProbs
from ...fast.support import adapters_of
from ..attach.adapter import ModelView
from ..rollout import Batch, sequences, written


@torch.no_grad()
def logprobs(trl: ModelView, score: Callable[..., LogProbs], batch: Batch, rows: Tensor | slice, start: bool) -> Tensor:
    """Of the policy or of the `start`, without dropout."""
    policy, training = trl.unwrap(trl.model), trl.training
    # A new adapter is switched off. Of one that was trained before, TRL keeps a copy.
    adapter: AbstractContextManager[object] = nullcontext()
    if start and isinstance(policy, PeftModel):
        adapter = use_adapter(policy, "ref" if "ref" in adapters_of(policy) else None)
    model = trl.ref_model if start and trl.ref_model is not None else trl.model
    ids, mask = (each[rows] for each in sequences(batch))
    trl.model.eval()
    try:
        with adapter:
            size = trl.args.per_device_train_batch_size
            return score(model, ids, mask, batch["completion_ids"].size(1), batch_size=size)[0].float()
    finally:
        trl.model.train(training)
        torch.clear_autocast_cache()  # Weights that were cast without gradients must not reach the training pass.


def kl_of(
    trl: ModelView, score: Callable[..., LogProbs], batch: Batch, wanted: Sequence[bool]
) -> tuple[Tensor, Tensor]:
    """Each row's mean KL a token, by TRL's estimate, and what each token's ∇ log π counts in its gradient.

    Only the `wanted` rows are scored, unless sharded weights make every rank take the same number of passes.
    """
    own = written(batch).bool()
    rows, gaps = torch.tensor(wanted, device=own.device), torch.zeros_like(own, dtype=torch.float32)
    if (chosen := rows | (trl.is_fsdp_enabled or trl.zero_stage == 3)).any() | (trl.accelerator.num_processes > 1):
        chosen[0] = True
        gaps[chosen] = logprobs(trl, score, batch, chosen, True) - logprobs(trl, score, batch, chosen, False)
    gaps, tokens = gaps.where(own & rows[:, None], 0), own.sum(1, keepdim=True).clamp(min=1)
    return ((gaps.expm1() - gaps) / tokens).sum(1), -gaps / tokens
