"""ROVER (arXiv 2509.24981): regress Q = log π − log π_old onto the value of a uniform policy."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..rollout import Batch, Rollout, sequences, written
from .log_ratio import LogRatioLoss


class Rover(LogRatioLoss):
    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        if "old_per_token_logps" in rollout.batch:
            rollout.batch["old_vocabulary_logps"] = self._vocabulary_logps(self._trl.model, rollout.batch)

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        mask = written(batch)
        # Until the weights have moved since generation, Q is 0 for the whole vocabulary.
        vocabulary_q = torch.zeros_like(mask)
        if "old_vocabulary_logps" in batch:
            vocabulary_q = self._vocabulary_logps(model, batch) - batch["old_vocabulary_logps"][:, : mask.size(1)]
        errors = rover_errors(self._log_ratio(model, batch), vocabulary_q, batch["advantages"], mask)
        return self._mean(errors, batch["num_items_in_batch"])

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
