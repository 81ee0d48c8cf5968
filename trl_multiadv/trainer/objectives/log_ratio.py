"""What the objectives that regress on log π − log π_old, or on log π − log π_ref, share."""

import torch
from torch import Tensor, nn

from ..adapter import TRL
from ..rollout import Batch, sequences, written


def refuse_extra_inputs(trl: TRL, batch: Batch, subject: str = "") -> None:
    if "pixel_values" in batch or trl.aux_loss_enabled:
        raise ValueError(
            f"{subject or f'loss_type={trl.loss_type!r}'} supports neither images nor a router's auxiliary loss "
            "(set router_aux_loss_coef=0)."
        )


def log_ratio(trl: TRL, model: nn.Module, batch: Batch, reference: Tensor | None = None) -> Tensor:
    """[rows, tokens], with 0 where the model did not write. It logs the entropy, as TRL's loss does."""
    mask = written(batch)
    logps, entropies, _ = trl.logprobs(model, *sequences(batch), mask.size(1), compute_entropy=True)
    assert entropies is not None
    totals: Tensor = trl.accelerator.reduce(torch.stack([(entropies * mask).sum().detach(), mask.sum()]), "sum")
    trl.metrics[trl.mode]["entropy"].append((totals[0] / totals[1].clamp(min=1)).item())
    return (logps - (batch.get("old_per_token_logps", logps.detach()) if reference is None else reference)) * mask
