"""TRL's own losses and metrics, on micro-batches regrouped by prompt and without training on rows of advantage 0."""

from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from ...fast.logprobs import LogProbs
from ..attach.adapter import LossView
from ..attach.logs import Logs
from ..rollout import Batch, Rollout, tensors
from ..setup import Setup
from ..speed.fast_path import FastPath, Scorer
from ..speed.micro_batches import as_shuffled, by_prompt, span
from ..speed.skipping import Skipping, idle_rows, of_targets

# These add up rows' terms over a denominator that is the same whichever micro-batch a row is in.
_SEPARABLE_LOSSES = ("grpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo")


class PolicyGradient:
    def __init__(self, trl: LossView, fast: FastPath, setup: Setup, logs: Logs) -> None:
        self._trl, self._fast, self._logs, self._skipping = trl, fast, logs, Skipping(trl, fast, logs)
        self._scored: list[Batch] = []  # The micro-batches of this span so far, each with its scores.

    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        pass

    def arrange(self, batch: Batch, shuffled: list[Batch]) -> list[Batch]:
        if self._regroups:
            return by_prompt(shuffled, self._trl.args.gradient_accumulation_steps, self.skips)
        return shuffled

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        trl, fast = self._trl, self._fast
        if not trl.training:
            return trl.loss(model, batch)
        score: Scorer = partial(self._skipping.logprobs, idle_rows(tensors(batch))) if self.skips else fast.score
        count = span(trl.args.steps_per_generation, trl.args.gradient_accumulation_steps) if self._regroups else 1
        del self._scored[trl.micro_steps % count :]

        def remembered(*args: object, **options: object) -> LogProbs:
            scores = logps, entropies, _ = score(*args, **options, **of_targets(tensors(batch)))
            assert entropies is not None
            self._scored.append(cast(Batch, {**batch, "logps": logps.detach(), "entropies": entropies.detach()}))
            return scores

        with fast.scoring_by(remembered):
            loss = trl.loss(model, batch)
        if len(self._scored) == count > 1:
            self._log_as_shuffled(model)
        return loss

    @torch.no_grad()
    def _log_as_shuffled(self, model: nn.Module) -> None:
        """TRL's metrics are means of each micro-batch's figures, so they depend on which rows meet.

        Have its loss log them again, for the micro-batches that it made and from the scores at hand.
        """
        with self._logs.superseding():
            for batch in as_shuffled(self._scored):
                with self._fast.scoring_by(partial(_known_scores, batch)):
                    self._trl.loss(model, batch)

    @property
    def _regroups(self) -> bool:
        return self._trl.loss_type in _SEPARABLE_LOSSES and not self._couples_rows and self._fast.enabled

    @property
    def skips(self) -> bool:
        known = self._trl.loss_type in (*_SEPARABLE_LOSSES, "bnpo")
        return known and self._trl.beta == 0 and not self._couples_rows and self._fast.selects_rows

    @property
    def _couples_rows(self) -> bool:
        """Whether the loss has a term that looks at the micro-batch as a whole, whatever the advantages."""
        return self._trl.top_entropy_quantile < 1 or self._trl.entropy_bonus_enabled or self._trl.aux_loss_enabled


def _known_scores(batch: Batch, /, *args: object, **options: object) -> LogProbs:
    scores = tensors(batch)
    return scores["logps"], scores["entropies"], None
