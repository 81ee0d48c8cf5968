"""Advantages for groups that arrive one at a time. A window of recent groups stands in for the batch."""

from collections import deque
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from ..estimators.explain import Explanation, explain
from ..targets.directions import leave_one_out, with_terms
from ..trainer.setup import Setup
from ..trainer.stages import Assignment


class WindowCredit:
    def __init__(self, setup: Setup, window: int) -> None:
        self._setup, estimator = setup, setup.estimator
        wide = estimator.method.batch_wide or any(estimator.scale(at) == "batch" for at in range(len(setup.names)))
        self._recent: deque[Tensor] = deque(maxlen=window if wide else 1)
        self._columns = list(setup.needs)
        self._bounded: deque[Tensor] = deque(maxlen=window)  # The rewards that have a target.
        self._squares: deque[float] = deque(maxlen=window)  # The mean square of the others' advantages.

    def assign(self, rewards: Tensor, weights: Tensor, mix: Tensor) -> Assignment:
        """`rewards` is [generations, rewards]. Today's weights apply to the whole window."""
        self._recent.append(rewards)
        weights = weights.index_fill(0, torch.tensor(self._columns, dtype=torch.long), 0)
        whole = explain(torch.stack(list(self._recent)), self._setup.estimator, weights, names=self._setup.names)
        own = Explanation(**{name: part[-1:] for name, part in vars(whole).items() if part is not None})
        if self._columns:
            terms = self._terms(rewards, own.advantages) * mix[1:]
            advantages, parts = with_terms(own.advantages, own.contributions, mix[0].item(), self._columns, terms)
            own = replace(own, advantages=advantages, contributions=parts)
        return Assignment(own.advantages[0], own)

    def _terms(self, rewards: Tensor, main: Tensor) -> Tensor:
        """The targets' plain advantages, at the size that the estimator's have over the window."""
        self._bounded.append(rewards[:, self._columns].double())
        self._squares.append(main.square().mean().item())
        plain = leave_one_out(torch.stack(list(self._bounded)))
        return plain[-1:] * ((fmean(self._squares) or 1) / plain.square().mean((0, 1))).sqrt().nan_to_num(posinf=0)
