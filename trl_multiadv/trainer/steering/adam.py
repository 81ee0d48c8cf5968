"""AdamW with a momentum for each direction over one second moment, so that a new mix acts at once.

It keeps all of that in the Trainer's own optimizer, which checkpoints hold and which can take over again.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Group = dict[str, Any]


def can_steer(optimizer: torch.optim.Optimizer) -> bool:
    groups: list[Group] = optimizer.param_groups
    return type(optimizer) is torch.optim.AdamW and not any(each["amsgrad"] or each["maximize"] for each in groups)


class SplitAdam:
    def __init__(self, optimizer: torch.optim.Optimizer, names: Sequence[str]) -> None:
        self._optimizer, self._keys = optimizer, ["exp_avg", *(f"exp_avg of {name}" for name in names)]
        self.weights = [weight for _, weight in self._grouped()]

    def products(self, gradients: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """[targets, directions] of the gradients with the last step's directions, and the gradients' norms."""
        parts = []
        for (group, weight), own in zip(self._grouped(), gradients, strict=True):
            flat = own.flatten(1).float() if weight.ndim else own[:, None].float()
            with_norms = torch.cat([self._directions(group, weight).view(len(self._keys), -1), flat])
            parts.append((flat @ with_norms.T).to(self.weights[0].device))
        total = torch.stack(parts).sum(0).cpu().double().numpy()
        return total[:, : len(self._keys)], np.sqrt(total[:, len(self._keys) :].diagonal())

    def step(self, gradients: Sequence[Tensor], scales: Tensor, mix: Tensor, rate: float) -> None:
        """Use up the weights' own gradients, so that the optimizer's step does nothing."""
        scales, mix = (each.float().to(self.weights[0].device) for each in (scales, mix))
        for (group, weight), own in zip(self._grouped(), gradients, strict=True):
            if weight.grad is None:
                continue
            state, (first, second) = self._state(group, weight), group["betas"]
            scaled = (own.movedim(0, -1) * scales.to(own.device)).movedim(-1, 0).to(weight.dtype)
            pulls = torch.cat([weight.grad[None], scaled])
            torch._foreach_lerp_([state[key] for key in self._keys], pulls.unbind(), 1 - first)
            state["exp_avg_sq"].lerp_(pulls.square().mean(0), 1 - second)
            state["step"] += 1
            change: Tensor = torch.tensordot(mix.to(weight.device), self._directions(group, weight), 1)
            weight.mul_(1 - rate * self._share(group) * group["weight_decay"]).sub_(change.to(weight.dtype), alpha=rate)
            weight.grad = None

    def _directions(self, group: Group, weight: Tensor) -> Tensor:
        state, (first, second) = self._state(group, weight), group["betas"]
        step = state["step"].clamp(min=1).to(weight.device)
        square: Tensor = state["exp_avg_sq"].float() / (1 - second**step)
        size = square.sqrt_().add_(group["eps"]).mul_(1 - first**step)
        return torch.stack([state[key] for key in self._keys]).float().div_(size).mul_(self._share(group))

    def _share(self, group: Group) -> float:
        """Its learning rate, over the first group's."""
        return group["lr"] / first if (first := self._optimizer.param_groups[0]["lr"]) else 1.0

    def _state(self, group: Group, weight: Tensor) -> dict[str, Tensor]:
        state: dict[str, Tensor] = self._optimizer.state[weight]
        if "step" not in state:
            state["step"] = torch.zeros((), device=weight.device if group["fused"] or group["capturable"] else "cpu")
        state.update({key: torch.zeros_like(weight) for key in (*self._keys, "exp_avg_sq") if key not in state})
        return state

    def _grouped(self) -> Iterator[tuple[Group, Tensor]]:
        for group in self._optimizer.param_groups:
            weights: list[Tensor] = group["params"]
            yield from ((group, weight) for weight in weights if weight.requires_grad)
