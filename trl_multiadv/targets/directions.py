"""A target's direction is the plain gradient of its mean. Dividing by a group's spread would mute a rare large cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

RATE, RECENT = 0.1, 10  # Of the running means, and in batches.


def leave_one_out(values: Tensor) -> Tensor:
    """[groups, generations, ...]: each value less the mean of the others in its group, or 0 where it is missing."""
    if values.size(1) == 1 < values.size(0):
        return leave_one_out(values.transpose(0, 1)).transpose(0, 1)
    count = (~values.isnan()).sum(1, keepdim=True)
    return ((values - values.nanmean(1, keepdim=True)) * count / (count - 1).clamp(min=1)).nan_to_num(0)


def with_terms(
    advantages: Tensor, contributions: Tensor | None, share: float, columns: list[int], terms: Tensor
) -> tuple[Tensor, Tensor | None]:
    """A `share` of the estimator's advantages and contributions, plus `terms`, which are [..., targets]."""
    if contributions is not None:
        contributions = (share * contributions).index_add(-1, torch.tensor(columns), terms.to(contributions.dtype))
    return share * advantages + terms.sum(-1), contributions


class Directions:
    """Brings each target's advantages to the size of the estimator's, by one factor for the whole batch."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._variances: dict[str, float] = {}  # Within groups.
        self._main: list[float] = []  # The mean square of the estimator's advantages, and its number of batches.
        self.tokens = 1.0  # What the loss divides a completion's sum by.
        self._extremes: dict[str, list[list[float]]] = {}  # The lowest and highest group mean of each recent batch.

    def observe(self, rewards: Tensor, main: Tensor, least: Mapping[str, float] = {}) -> None:
        """`rewards` is [groups, generations, targets], and `main` has the advantages of the other rewards."""
        for name, table in zip(self._names, rewards.unbind(-1), strict=True):
            if not len(means := table.nanmean(1)[~table.isnan().all(1)]):
                continue
            variance = leave_one_out(table)[~table.isnan()].square().mean().item()
            variance *= 1 - 1 / max(table.size(1) if table.size(1) > 1 else len(table), 2)
            variance = max(variance, least.get(name, 0.0))
            earlier = self._variances.get(name) or variance
            self._variances[name] = earlier + RATE * (variance - earlier)
            self._extremes[name] = [*self._extremes.get(name, []), [means.min().item(), means.max().item()]][-RECENT:]
        if main.any():  # It stays once the other rewards are mastered, as Adam's own scale does.
            square, count = self._main or (0.0, 0)
            self._main = [square + (main.square().mean().item() - square) / (count + 1), count + 1]

    @property
    def spreads(self) -> Tensor:
        return torch.tensor([self._variances.get(name, 0.0) for name in self._names], dtype=torch.float64).sqrt()

    @property
    def scales(self) -> Tensor:
        """0 for a target that has never varied."""
        return ((self._main[0] ** 0.5 if self._main else 1.0) / self.spreads).nan_to_num(posinf=0)

    @property
    def extremes(self) -> dict[str, list[float]]:
        return {name: [mean for pair in pairs for mean in pair] for name, pairs in self._extremes.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"variances": self._variances, "main": self._main, "extremes": self._extremes, "tokens": self.tokens}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._variances, self._main = dict(state.get("variances", {})), state.get("main", [])
        self._extremes, self.tokens = dict(state.get("extremes", {})), state.get("tokens", 1.0)
