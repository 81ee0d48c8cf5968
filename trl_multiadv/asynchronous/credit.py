"""Advantages for groups that arrive one at a time. A window of recent groups stands in for the batch."""

from collections import deque

import torch
from torch import Tensor

from ..estimators.explain import Explanation, explain
from ..trainer.setup import Setup
from ..trainer.stages import Assignment


class WindowCredit:
    def __init__(self, setup: Setup, window: int) -> None:
        self._setup, estimator = setup, setup.estimator
        wide = estimator.method.batch_wide or any(estimator.scale(at) == "batch" for at in range(len(setup.names)))
        self._recent: deque[Tensor] = deque(maxlen=window if wide else 1)

    def assign(self, rewards: Tensor, weights: Tensor) -> Assignment:
        """`rewards` is [generations, rewards]. Today's weights apply to the whole window."""
        self._recent.append(rewards)
        whole = explain(torch.stack(list(self._recent)), self._setup.estimator, weights, names=self._setup.names)
        own = Explanation(**{name: part[-1:] for name, part in vars(whole).items() if part is not None})
        return Assignment(own.advantages[0], own)
