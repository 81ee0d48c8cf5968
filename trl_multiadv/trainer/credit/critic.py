"""The critic: a small network from hidden states to a value for each reward, with an optimizer of its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...estimators.stats import divide

WIDTH = 128
UPDATES = 8  # Optimizer steps on each batch.
MEMORY = 10  # The returns' running mean and variance cover about this many batches.


class Units(nn.Module):
    """The running mean and standard deviation of each reward's returns."""

    def __init__(self, rewards: int) -> None:
        super().__init__()
        zeros = torch.zeros(rewards, dtype=torch.float64)
        self.mean, self.variance, self.batches = (nn.Buffer(zeros.clone()) for _ in range(3))

    def observe(self, returns: Tensor) -> None:
        """`returns` is [tokens, rewards], with NaN for missing."""
        present = ~returns.isnan().all(0)
        self.batches.add_(present)
        rate = present / self.batches.clamp(1, MEMORY)
        self.mean.add_(rate * (returns.nanmean(0) - self.mean).nan_to_num(0))
        self.variance.add_(rate * ((returns - self.mean).square().nanmean(0) - self.variance).nan_to_num(0))

    def standardise(self, returns: Tensor) -> Tensor:
        return divide(returns - self.mean, self.variance.sqrt(), 0).masked_fill(returns.isnan(), torch.nan)

    def restore(self, standardised: Tensor) -> Tensor:
        return self.mean + self.variance.sqrt() * standardised


class Critic:
    """It is no part of the model: every rank holds all of it, and `add_up` sums a tensor over the ranks.

    The network works in `units`, so that rewards on any scale are learnt alike. Hidden states come in parts, each
    [tokens, features]. Values and returns are [the tokens of all parts, rewards], on the CPU.
    """

    def __init__(
        self,
        names: Sequence[str],
        features: int,
        learning_rate: float,
        seed: int,
        device: torch.device,
        add_up: Callable[[Tensor], Tensor],
    ) -> None:
        self._names, self._features, self._learning_rate = list(names), features, learning_rate
        self._seed, self._device, self._add_up = seed, device, add_up
        self.units, self._network, self._optimizer = self._untrained()

    @torch.no_grad()
    def values(self, states: Sequence[Tensor]) -> Tensor:
        return self.units.restore(torch.cat([self._predict(part) for part in states]).cpu())

    def fit(self, states: Sequence[Tensor], returns: Tensor) -> None:
        """Lower each head's mean squared error over the tokens of all ranks. Every rank must call this."""
        targets = self.units.standardise(returns).float().to(self._device)
        counts = self._add_up((~targets.isnan()).sum(0)).clamp(min=1)
        parts: Sequence[Tensor] = targets.split([len(part) for part in states])
        parameters = list(self._network.parameters())
        for _ in range(UPDATES):
            for part, target in zip(states, parts, strict=True):
                errors = (self._predict(part) - target.nan_to_num(0)) * ~target.isnan()
                (errors.square() / counts).sum().backward()
            for parameter in parameters:
                assert parameter.grad is not None
                parameter.grad = self._add_up(parameter.grad)
            self._optimizer.step()
            self._optimizer.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        parts = {"units": self.units, "network": self._network}
        state = {name: part.state_dict() for name, part in parts.items()}
        return state | {"rewards": self._names, "optimizer": self._optimizer.state_dict()["state"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A critic of other rewards is of no use, so then this one starts afresh."""
        self.units, self._network, self._optimizer = self._untrained()
        if state.get("rewards") == self._names:
            self.units.load_state_dict(state["units"])
            self._network.load_state_dict(state["network"])
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state["optimizer"]})

    def _predict(self, states: Tensor) -> Tensor:
        return self._network(states.to(self._device, torch.float32))

    def _untrained(self) -> tuple[Units, nn.Module, torch.optim.Adam]:
        """The same on every rank. It predicts the mean return everywhere."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            hidden, output = nn.Linear(self._features, WIDTH), nn.Linear(WIDTH, len(self._names))
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
        network = nn.Sequential(nn.LayerNorm(self._features, elementwise_affine=False), hidden, nn.GELU(), output)
        network.to(self._device, torch.float32)
        return Units(len(self._names)), network, torch.optim.Adam(network.parameters(), self._learning_rate)
