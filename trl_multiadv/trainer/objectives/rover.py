"""ROVER (arXiv 2509.24981): regress Q = log π − log π_old onto the value of a uniform policy."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..adapter import TRL
from ..checks import Setup
from ..fast_path import FastPath
from ..micro_batches import by_prompt
from ..rollout import Batch, Rollout, sequences, written
from .log_ratio import log_ratio, refuse_extra_inputs


class Rover:
    def __init__(self, trl: TRL, fast: FastPath, setup: Setup) -> None:
        self._trl, self._fast = trl, fast

    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        refuse_extra_inputs(self._trl, rollout.batch)
        if "old_per_token_logps" in rollout.batch:
            rollout.batch["old_vocabulary_logps"] = self._vocabulary_logps(self._trl.model, rollout.batch)

    def arrange(self, batch: Batch, shuffled: list[Batch]) -> list[Batch]:
        return by_prompt(shuffled, self._trl.args.gradient_accumulation_steps) if self._fast.enabled else shuffled

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        trl, mask = self._trl, written(batch)
        # Until the weights have moved since generation, Q is 0 for the whole vocabulary.
        vocabulary_q = torch.zeros_like(mask)
        if "old_vocabulary_logps" in batch:
            vocabulary_q = self._vocabulary_logps(model, batch) - batch["old_vocabulary_logps"][:, : mask.size(1)]
        errors = rover_errors(log_ratio(trl, model, batch), vocabulary_q, batch["advantages"], mask)
        steps, accumulation = (trl.args.steps_per_generation, trl.accumulation_steps) if trl.training else (1, 1)
        parts = trl.accelerator.num_processes * steps
        return errors.sum() / (batch["num_items_in_batch"].clamp(min=1) / parts) / accumulation

    @torch.no_grad()
    def _vocabulary_logps(self, model: nn.Module, batch: Batch) -> Tensor:
        """The mean log-probability over the vocabulary at each completion position, a row at a time to bound memory."""
        width, means = batch["completion_ids"].size(1), []
        for ids, mask in zip(*sequences(batch), strict=True):
            with self._trl.accelerator.autocast():
                logits: Tensor = model(input_ids=ids[None], attention_mask=mask[None], use_cache=False)["logits"]
            logits = logits[0, -width - 1 : -1].float() / self._trl.temperature
            means.append(logits.mean(-1) - logits.logsumexp(-1))
        return torch.stack(means)


def rover_errors(q: Tensor, vocabulary_q: Tensor, centred_rewards: Tensor, written: Tensor) -> Tensor:
    """Each token's squared error against the centred reward plus the mean Q at the next position.

    Args:
        q: [completions, tokens], Q of the sampled tokens.
        vocabulary_q: [completions, tokens], the mean of Q over the vocabulary.
        centred_rewards: [completions].
        written: [completions, tokens], 1 where the model wrote the token. Nothing follows the last one.
    """
    following = pad((vocabulary_q * written)[:, 1:], (0, 1))
    target = (centred_rewards.unsqueeze(-1) + following).detach()
    return (q - target).square() * written
