"""TRL's own losses, without the work on rows whose advantage is 0."""

import torch
from torch import Tensor, nn

from ..adapter import TRL
from ..checks import Setup
from ..fast_path import FastPath
from ..micro_batches import by_prompt
from ..rollout import Batch, Rollout, sequences, written

# These add up rows' terms over a denominator that is the same whichever micro-batch a row is in.
_SEPARABLE_LOSSES = ("grpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo")


class PolicyGradient:
    def __init__(self, trl: TRL, fast: FastPath, setup: Setup) -> None:
        self._trl, self._fast = trl, fast

    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        pass

    def arrange(self, batch: Batch, shuffled: list[Batch]) -> list[Batch]:
        if self._fast.enabled and self._trl.loss_type in _SEPARABLE_LOSSES and not self._couples_rows:
            return by_prompt(shuffled, self._trl.args.gradient_accumulation_steps)
        return shuffled

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        trl = self._trl
        known = trl.loss_type in (*_SEPARABLE_LOSSES, "bnpo")
        if not (self._fast.enabled and trl.training and known) or trl.beta != 0 or self._couples_rows:
            return trl.loss(model, batch)

        ids, mask = sequences(batch)
        idle = (batch["advantages"].reshape(len(ids), -1) == 0).all(dim=1)
        extras = {name: batch.get(name) for name in ("pixel_values", "token_type_ids", "mm_token_type_ids")}
        if not self._fast.can_pack(ids, mask, batch["completion_ids"].size(1), extras):
            idle = torch.zeros_like(idle)
        metrics = trl.metrics["train"]
        lengths = {name: len(values) for name, values in metrics.items()}
        loss = trl.loss(model, _without_rows(batch, idle))

        if trl.loss_type == "bnpo":  # The one loss that divides by the micro-batch's unmasked tokens.
            tokens = written(batch).sum(dim=1)
            loss = loss * (tokens[~idle].sum().clamp(min=1) / tokens.sum().clamp(min=1))
        skipped = trl.gather(idle.float()).mean().item()
        if skipped == 1:
            # TRL logged an entropy of 0 for no tokens at all, which would drag down the step's average.
            for name in list(metrics):
                del metrics[name][lengths.get(name, 0) :]
                if not metrics[name]:
                    del metrics[name]
        metrics["fast_path/frac_rows_skipped"].append(skipped)
        return loss

    @property
    def _couples_rows(self) -> bool:
        """Whether the loss has a term that looks at the micro-batch as a whole, whatever the advantages."""
        return self._trl.top_entropy_quantile < 1 or self._trl.entropy_bonus_enabled or self._trl.aux_loss_enabled


def _without_rows(batch: Batch, rows: Tensor) -> Batch:
    """Mask out the completions of `rows`, as TRL masks truncated ones. The rows still count in a mean over rows."""
    masked = batch.copy()
    # A masked token's log-probability is 0; against its old one, the ratio could overflow.
    for name in ("completion_mask", "old_per_token_logps"):
        if batch.get(name) is not None:
            masked[name] = batch[name].masked_fill(rows[:, None], 0)
    return masked
