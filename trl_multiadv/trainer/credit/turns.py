"""Credit for each turn, after MT-GRPO (arXiv 2505.11821): the estimator compares what is earned from that turn on."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ...estimators.explain import Explanation
from ...estimators.noise import explain_with_noise
from ..rollout import Rollout
from ..setup import Setup
from ..stages import Assignment, ByTurn


class TurnCredit:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def assign(self, rollout: Rollout, weights: Tensor) -> Assignment:
        setup, shape = self._setup, (-1, rollout.group_size)
        # Each turn is a batch of its own. Returns fall from turn to turn, and a baseline drawn from other turns would
        # depend on the completion's own rewards.
        turns = [
            explain_with_noise(returns, setup.estimator, weights, setup.noise, setup.names)
            for returns in rollout.grouped_returns.unbind(2)
        ]
        counts = torch.tensor([len(table) for table in rollout.turn_rewards]).view(shape)
        advantages = torch.stack([turn.advantages for turn in turns], dim=2)
        contributions = _stacked(turn.contributions for turn in turns)
        effective_weights = _stacked(turn.effective_weights for turn in turns)
        shrinkage = _stacked(turn.shrinkage for turn in turns)
        whole = Explanation(
            rollout.grouped_rewards.double(),
            advantages.sum(2) / counts,
            None if contributions is None else contributions.sum(2) / counts[..., None],
            None if effective_weights is None else effective_weights.nanmean(1),
            None if shrinkage is None else shrinkage.nanmean(1),
        )
        turn_of = rollout.turns
        own = rollout.own(advantages.flatten(0, 1))
        # A row that only pads an evaluation is masked, and so has no turns.
        per_token = own.gather(1, turn_of.clamp(min=0)).masked_fill(turn_of < 0, 0)
        return Assignment(per_token, whole, ByTurn(advantages, contributions))


def _stacked(per_turn: Iterable[Tensor | None]) -> Tensor | None:
    """With the turns as the last dimension before the rewards."""
    present = [each for each in per_turn if each is not None]
    return torch.stack(present, dim=-2) if present else None
