"""Say early that the model has barely moved, when a higher learning rate can still save the run."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState

from ..attach.adapter import ModelView
from ..rollout import Batch, sequences, written
from ..setup import Setup

ROWS = 16  # Of each rank.
# The KL of a whole completion. It bounds the change of a 0/1 reward's mean by sqrt(KL / 2), which here is 0.03.
BARELY = 0.002


class Movement(TrainerCallback):
    """Scores some of the first batch's completions at the start and again later, so it needs no reference model."""

    def __init__(self, trl: ModelView, setup: Setup, warn: Callable[[str], None]) -> None:
        self._trl, self._warn = trl, warn
        self._idle_steps = setup.options.critic_warmup_steps if setup.estimator.method.needs_critic else 0
        self._rows_a_pass = 1 if setup.options.micro_batch_tokens else trl.args.per_device_train_batch_size
        self._first: tuple[Tensor, Tensor, Tensor, Tensor] | None = None  # Ids, mask, written, log-probabilities.
        self._had_signal = False
        self.kl: float | None = None

    def observe(self, batch: Batch, has_signal: bool) -> None:
        """Take in a training batch, and whether any of its advantages is not 0."""
        self._had_signal |= has_signal
        trl = self._trl
        if self._first is None and not trl.state.global_step and trl.args.learning_rate and "pixel_values" not in batch:
            rows = slice(None, None, math.ceil(len(batch["completion_ids"]) / ROWS))
            ids, mask, own = (each[rows].clone() for each in (*sequences(batch), written(batch)))
            self._first = ids, mask, own, self._logprobs(ids, mask, own)

    def on_train_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._first, self._had_signal, self.kl = None, False, None

    def on_step_end(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        trl = self._trl
        idle = max(trl.args.get_warmup_steps(state.max_steps), self._idle_steps)
        if self._first is None or state.global_step < idle + state.max_steps / 10:
            return
        (ids, mask, own, before), self._first = self._first, None
        gaps = self._logprobs(ids, mask, own) - before
        self.kl = kl = trl.gather((gaps.expm1() - gaps).sum(1).mean()[None]).mean().item()
        if not kl < BARELY:
            return
        rate = trl.args.learning_rate
        cause = f"Start again with a higher learning_rate than {rate:g}, such as {10 * rate:g}, or with more steps."
        if not self._had_signal:
            cause = f"No reward has varied within a group, so the learning rate, {rate:g}, is not the cause."
        self._warn(
            f"The model has barely moved in {state.global_step} of {state.max_steps} steps: its KL from the start is "
            f"{kl:.1g} a completion. {cause}"
        )

    @torch.no_grad()
    def _logprobs(self, ids: Tensor, mask: Tensor, own: Tensor) -> Tensor:
        trl, training = self._trl, self._trl.training
        trl.model.eval()  # Dropout would be taken for movement.
        try:
            return (
                trl.logprobs(trl.model, ids, mask, own.size(1), batch_size=self._rows_a_pass)[0]
                .float()
                .where(own.bool(), 0)
            )
        finally:
            trl.model.train(training)
