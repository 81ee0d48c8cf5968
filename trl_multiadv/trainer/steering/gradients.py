"""Each target's gradient, from one more backward pass through the graph that the loss will use."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from ...fast.logprobs import LogProbs
from ..attach.adapter import LossView
from ..speed.fast_path import FastPath, unfamiliar_input

LARGEST_RATIO = 2.0  # Of a token's probability to the one that it was sampled with.


class TargetGradients:
    """Like a loss's gradient, each points to where its mean falls. `tasks` has each target's task, or None."""

    def __init__(self, trl: LossView, fast: FastPath, weights: Sequence[Tensor], tasks: Sequence[str | None]) -> None:
        self._trl, self._fast, self._weights = trl, fast, list(weights)
        self._tasks = torch.tensor([0 if task is None else 1 + tasks.index(task) for task in tasks])
        self.sums = [each.new_zeros(len(tasks), *each.shape) for each in self._weights]
        self.seen = [False] * len(tasks)  # Whether the step has had a row that tells anything of the target.

    def score(
        self,
        advantages: Tensor,
        old: Tensor | None,
        model: nn.Module,
        ids: Tensor,
        mask: Tensor,
        width: int,
        **options: Any,
    ) -> LogProbs:
        """Rows of different tasks get graphs of their own, so a row is in no more passes than with one bound."""
        tasks = (advantages.ne(0).any(1).cpu() * self._tasks).amax(1)
        tasks[tasks == 0] = tasks.max()
        divisible = self._fast.selects_rows and not unfamiliar_input(options) and not options.get("compute_aux_loss")
        if not divisible or len(kinds := tasks.unique()) == 1:
            scores = self._fast.score(model, ids, mask, width, **options)
            self._add(scores[0], advantages, old)
            return scores
        parts, chosen = [], [torch.nonzero(tasks == kind)[:, 0].to(ids.device) for kind in kinds]
        for rows in chosen:
            own: dict[str, Any] = {
                key: each[rows] if isinstance(each, Tensor) else each for key, each in options.items()
            }
            # DDP must see one forward pass on each rank.
            used = model if rows is chosen[-1] else self._trl.unwrap(model)
            parts.append(self._fast.score(used, ids[rows], mask[rows], width, **own))
            self._add(parts[-1][0], advantages[rows], None if old is None else old[rows])
        order, (logps, entropies, _) = torch.cat(chosen).argsort(), zip(*parts, strict=True)
        return torch.cat(logps)[order], None if entropies[0] is None else torch.cat(entropies)[order], None

    def finish(self) -> bool:
        """Add up the ranks' gradients, and say whether all are finite. Every rank must call this."""
        trl = self._trl
        if trl.accelerator.num_processes > 1:
            for each in self.sums:
                distributed.all_reduce(each)
            self.seen = trl.gather(torch.tensor([self.seen], device=trl.device).int()).any(0).tolist()
        return bool(torch.stack([each.sum(dtype=torch.float32).to(trl.device) for each in self.sums]).isfinite().all())

    def clear(self) -> None:
        torch._foreach_zero_(self.sums)
        self.seen = [False] * len(self.seen)

    def _add(self, logps: Tensor, advantages: Tensor, old: Tensor | None) -> None:
        trl = self._trl
        # float16 would lose small gradients, as it would the loss's.
        scale: float = trl.loss_scale * trl.args.steps_per_generation / trl.accumulation_steps
        ratio = 1.0 if old is None else (logps.detach() - old).exp().clamp(max=LARGEST_RATIO)
        for target in advantages.flatten(0, 1).ne(0).any(0).nonzero()[:, 0].tolist():
            pull = (-scale * advantages[..., target] * ratio).to(logps.dtype)
            found = torch.autograd.grad(logps, self._weights, pull, retain_graph=True, materialize_grads=True)
            torch._foreach_add_([each[target] for each in self.sums], found, alpha=1 / trl.loss_scale)
            self.seen[target] = True
