"""Take the optimizer's step in its place, with the mix of directions that the targets need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...targets.bounds import Targets
from ...targets.controller import Aim
from ...targets.directions import Directions
from ...targets.steering import Steering
from ..attach.adapter import TRL
from ..rollout import Rollout, written
from ..setup import Setup
from ..speed.fast_path import FastPath
from .adam import SplitAdam, can_steer
from .gradients import TargetGradients

WARM_UP, WARM_UP_SHARE = 10, 0.25  # The steps over which the rate rises, while the slopes are unknown.


def obstacle(trl: TRL, fast: FastPath) -> str | None:
    """Why steering cannot work, if it cannot."""
    args = trl.args
    checkpointing = getattr(args, "activation_checkpointing_kwargs", None) or args.gradient_checkpointing_kwargs
    reentrant = args.gradient_checkpointing and dict(checkpointing or {}).get("use_reentrant")  # type: ignore[arg-type]
    if trl.is_fsdp_enabled or trl.uses_deepspeed or trl.splits_layers:
        return "the weights or their optimizer are sharded"
    obstacles = {
        "the optimizer is not PyTorch's AdamW": not can_steer(trl.plain_optimizer),
        "ROVER is no policy gradient": trl.loss_type == "rover",
        "this model's graph allows only one backward pass": fast.is_compiled or reentrant or args.ddp_static_graph,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


class _NewBatch(NamedTuple):
    rewards: Tensor  # [groups, generations, targets], of all that was sampled.
    targets: Targets
    aim: Aim


class Steerer:
    def __init__(self, trl: TRL, fast: FastPath, setup: Setup, steering: Steering, directions: Directions) -> None:
        self._trl, self._steering, self._directions = trl, steering, directions
        self._names, first_part = [setup.names[column] for column in setup.needs], len(setup.rewards)
        tasks = [setup.parts[column - first_part][1] if column >= first_part else None for column in setup.needs]
        self._adam = SplitAdam(trl.plain_optimizer, self._names)
        self.gradients = TargetGradients(trl, fast, self._adam.weights, tasks)
        self._new: list[_NewBatch] = []
        self.rate: float | None = None

    def prepare(self, rollout: Rollout, advantages: Tensor, sampled: Tensor, targets: Targets, aim: Aim) -> None:
        """`advantages` is [rows, tokens, targets]. Groups that dynamic sampling dropped have a gradient of 0."""
        rows = max(sampled.shape[:2].numel(), len(rollout.rewards))
        rollout.batch["target_advantages"] = advantages / rows
        self._new.append(_NewBatch(sampled, targets, aim))
        # TRL's losses are means over tokens, and a target's direction should be of their size.
        trl, tokens = self._trl, self._trl.gather(written(rollout.batch).sum()).sum().item() / len(rollout.rewards)
        lengths = {"luspo": 1, "dr_grpo": trl.args.max_completion_length}
        self._directions.tokens = max(lengths.get(trl.loss_type) or tokens, 1)

    def after_backward(self) -> None:
        """A target's gradient that is not finite spoils the step, as the loss's would."""
        if self._trl.accelerator.sync_gradients and not self.gradients.finish():
            for gradient in (each.grad for each in self._adam.weights if each.grad is not None):
                gradient.fill_(torch.inf)

    @torch.no_grad()
    def step(self, targets: Targets, took: Callable[[Tensor], None]) -> None:
        trl, steering, gradients = self._trl, self._steering, self.gradients
        found = [each.grad.sum().to(trl.device) for each in self._adam.weights if each.grad is not None]
        if not found or not torch.stack(found).isfinite().all():
            return
        products, norms = self._adam.products(gradients.sums)
        # A later pass over the same rows would find its own noise in the directions.
        is_first_pass = (trl.micro_steps - 1) // trl.args.steps_per_generation % trl.num_iterations == 0
        steering.follow(products, [seen and (is_first_pass or bool(self._new)) for seen in gradients.seen])
        self._observe()

        warm_up = max(min(WARM_UP, WARM_UP_SHARE * trl.state.max_steps), 1)
        self.rate = trl.plain_optimizer.param_groups[0]["lr"] * min((steering.steps + 1) / warm_up, 1)
        spreads, steps_left = self._directions.spreads.numpy(), trl.state.max_steps - trl.state.global_step
        mix = torch.from_numpy(steering.mix(targets, spreads, self.rate, steps_left))
        scales = self._directions.scales / self._directions.tokens
        if limit := trl.args.max_grad_norm:
            scales = scales.minimum(limit / torch.from_numpy(norms))
        self._adam.step(gradients.sums, scales, mix, self.rate)
        took(mix)

    def _observe(self) -> None:
        for rewards, targets, aim in self._new:
            for name, table in zip(self._names, rewards.unbind(-1), strict=True):
                means: np.ndarray = table.nanmean(1).numpy()
                if len(means := means[~np.isnan(means)]):
                    self._steering.observe(name, means, aim.margins(name, targets[name], table), name in aim.measured)
        self._new = []
