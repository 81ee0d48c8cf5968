"""The interface of each stage. A batch flows one way: source, weights, credit, objective."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from ..estimators.explain import Explanation
from .rollout import Batch, Inputs, Rollout


class RolloutSource(Protocol):
    def rollouts(self, inputs: Inputs, weights: Tensor) -> tuple[Rollout, list[Rollout]]:
        """The rollout to train on, and all that the policy sampled to get it."""


class WeightPolicy(Protocol):
    """Every rank shows it the same gathered rewards, so they agree without communicating."""

    def weights(self, base: Tensor, step: int) -> Tensor:
        """The weights for a batch, from those of the policy before it and the number of optimizer steps done."""

    def observe(self, rounds: list[Tensor]) -> None:
        """Take in all that was sampled for one training batch, each round as [groups, generations, rewards]."""


class ByTurn(NamedTuple):
    """Of all ranks' completions, with 0 for a turn that a completion does not have."""

    advantages: Tensor  # [prompts, generations, turns]
    contributions: Tensor | None  # [prompts, generations, turns, rewards]


class Assignment(NamedTuple):
    advantages: Tensor  # Of this rank's rows, for the loss: [rows] or [rows, tokens].
    explanation: Explanation  # Of all ranks' completions, for the record.
    by_turn: ByTurn | None = None  # If turns have their own advantages, `explanation` holds each completion's mean.
    figures: Mapping[str, float] = {}  # For the logs.


class Credit(Protocol):
    def assign(self, rollout: Rollout, weights: Tensor) -> Assignment: ...


class Objective(Protocol):
    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        """Put into the rollout's batch what the loss needs besides the advantages."""

    def arrange(self, batch: Batch, shuffled: list[Batch]) -> list[Batch]:
        """The micro-batches of a new training batch, given TRL's."""

    def loss(self, model: nn.Module, batch: Batch) -> Tensor: ...


class Stateful(Protocol):
    """A part whose state goes into checkpoints. An empty mapping resets it."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...
