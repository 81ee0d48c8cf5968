"""What the objectives that regress on log π − log π_old, or on log π − log π_ref, share."""

import torch
from torch import Tensor, nn

from ..attach.adapter import LossView
from ..attach.logs import Logs
from ..rollout import Batch, sequences, written
from ..setup import Setup
from ..speed.fast_path import FastPath
from ..speed.micro_batches import by_prompt


class LogRatioLoss:
    def __init__(self, trl: LossView, fast: FastPath, setup: Setup, logs: Logs) -> None:
        self._trl, self._fast, self._setup, self._logs = trl, fast, setup, logs

    def arrange(self, batch: Batch, shuffled: list[Batch]) -> list[Batch]:
        return by_prompt(shuffled, self._trl.args.gradient_accumulation_steps) if self._fast.enabled else shuffled

    def _log_ratio(self, model: nn.Module, batch: Batch, reference: Tensor | None = None) -> Tensor:
        """[rows, tokens], with 0 where the model did not write. It logs the entropy, as TRL's loss does."""
        trl, mask = self._trl, written(batch)
        logps, entropies, _ = trl.logprobs(model, *sequences(batch), mask.size(1), compute_entropy=True)
        assert entropies is not None
        totals: Tensor = trl.accelerator.reduce(torch.stack([(entropies * mask).sum().detach(), mask.sum()]), "sum")
        self._logs.add({"entropy": (totals[0] / totals[1].clamp(min=1)).item()})
        return (logps - (batch.get("old_per_token_logps", logps.detach()) if reference is None else reference)) * mask

    def _mean(self, errors: Tensor, count: Tensor) -> Tensor:
        """This micro-batch's part of the mean of a batch with `count` errors."""
        trl = self._trl
        steps, accumulation = (trl.args.steps_per_generation, trl.accumulation_steps) if trl.training else (1, 1)
        return errors.sum() / (count.clamp(min=1) / (trl.accelerator.num_processes * steps)) / accumulation
