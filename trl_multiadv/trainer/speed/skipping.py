"""Spare rows of advantage 0 the backward pass. They keep a forward pass, which TRL's loss and metrics read."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ...fast.logprobs import LogProbs
from ..attach.adapter import ModelView
from ..attach.logs import Logs
from .fast_path import FastPath, unfamiliar_input

FORWARD_SHARE = 1 / 3  # Roughly, of the work of training on a token.


def idle_rows(batch: Mapping[str, Tensor]) -> Tensor:
    """Those with no advantage, for any direction."""
    tables = [batch[name] for name in ("advantages", "target_advantages") if name in batch]
    return torch.stack([(each.reshape(len(each), -1) == 0).all(dim=1) for each in tables]).all(0)


def of_targets(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What scoring needs to take the targets' gradients, if the batch is steered."""
    names = ("target_advantages", "old_per_token_logps") if "target_advantages" in batch else ()
    return {name: batch[name] for name in names if name in batch}


def score_rows(
    fast: FastPath, model: nn.Module, ids: Tensor, mask: Tensor, width: int, options: Mapping[str, Any], rows: Tensor
) -> Tensor:
    """[2, all rows, width]: the log-probabilities and any entropies of the true `rows`, with 0 elsewhere."""
    if not rows.any():
        # One token lets this rank take part in gathering weights and reducing gradients.
        logps, _, _ = fast.score(model, ids[:1, -2:], torch.ones_like(mask[:1, -2:]), 1)
        return (logps * 0).expand(2, len(ids), width)
    own: dict[str, Any] = {name: value[rows] if isinstance(value, Tensor) else value for name, value in options.items()}
    logps, entropies, _ = fast.score(model, ids[rows], mask[rows], width, **own)
    scores = logps.new_zeros(2, len(ids), width)
    scores[0, rows] = logps
    if entropies is not None:
        scores[1, rows] = entropies.detach().to(logps.dtype)
    return scores


class Skipping:
    """Rows are only selected, so this is exact for any model that keeps the rows of a batch apart."""

    def __init__(self, trl: ModelView, fast: FastPath, logs: Logs) -> None:
        self._trl, self._fast, self._logs = trl, fast, logs

    def logprobs(
        self, idle: Tensor, model: nn.Module, ids: Tensor, mask: Tensor, width: int, **options: Any
    ) -> LogProbs:
        """TRL's log-probabilities and entropies, with no gradient in the `idle` rows. Every rank must call this."""
        trl, fast = self._trl, self._fast
        fast.can_pack(ids, mask, width, options)  # The self-check should see whole rows, if it is still to run.
        if not self.splits(idle, mask, unfamiliar_input(options) is None):
            return fast.score(model, ids, mask, width, **options)
        with torch.no_grad():
            # Unwrapped, a whole model makes no collective call, and the other ranks need not know of this pass.
            skipped = score_rows(fast, model if fast.sharded else trl.unwrap(model), ids, mask, width, options, idle)
        torch.clear_autocast_cache()  # Weights that were cast without gradients must not reach the training pass.
        logps, entropies = score_rows(fast, model, ids, mask, width, options, ~idle) + skipped
        return logps, entropies, None

    def splits(self, idle: Tensor, mask: Tensor, divisible: bool) -> bool:
        """Whether the `idle` rows get a pass of their own, which is logged. Every rank must call this."""
        sharded = self._fast.sharded
        splits = self._shortens_the_step(idle, mask, divisible) if sharded else divisible and bool(idle.any())
        self._logs.add({"fast_path/frac_rows_skipped": self._trl.gather(idle * float(splits)).mean().item()})
        return splits

    def _shortens_the_step(self, idle: Tensor, mask: Tensor, divisible: bool) -> bool:
        """With sharded weights, all ranks make two passes or none does, and each pass waits for the slowest."""
        tokens = mask.sum(dim=1)
        own = [tokens.sum(), tokens[idle].sum(), tokens[~idle].sum(), tokens.new_tensor(not divisible)]
        whole, skipped, trained, refusals = self._trl.gather(torch.stack(own)[None]).amax(dim=0).tolist()
        return not refusals and skipped * FORWARD_SHARE + trained < whole
