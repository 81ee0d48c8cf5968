"""The controller, for groups that arrive one at a time and are trained on some steps later.

Its batch is the groups that arrive between two sendings of weights.
"""

from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from ..estimators.inputs import as_weights
from ..targets.controller import TargetWeights
from ..targets.warnings import TargetWarnings
from ..trainer.setup import Setup

LARGEST_BATCH = 1024  # Groups. Of a larger batch, the latest serve.


class StreamWeights:
    def __init__(self, setup: Setup) -> None:
        self._base = as_weights(setup.options.reward_weights, len(setup.names))
        self._settled, self._trial = (TargetWeights(setup.needs, setup.names, setup.estimator) for _ in range(2))
        self._warnings = TargetWarnings(setup.needs, setup.names)
        self.targets = setup.targets()
        self._recent: deque[Tensor] = deque(maxlen=LARGEST_BATCH if setup.needs else 0)
        self._new = self._last_size = 0

    def observe(self, rewards: Tensor) -> Tensor:
        """The weights for this group: those that the controller would give if the latest groups were a whole batch."""
        self._recent.append(rewards)
        self._new += 1
        if not self._recent:
            return self._base
        self._trial.load_state_dict(deepcopy(self._settled.state_dict()))
        self._trial.observe([self._latest(max(self._new, self._last_size))], self.targets)
        return self._trial.weights(self._base)

    @property
    def mix(self) -> Tensor:
        return self._trial.mix

    def end_batch(self) -> list[str]:
        """Returns the warnings that are due."""
        if not (self._recent and self._new):
            return []
        rounds, self._last_size, self._new = [self._latest(self._new)], self._new, 0
        self._settled.observe(rounds, self.targets)
        return self._warnings.observe(rounds, self.targets, self._settled.multipliers)

    def state_dict(self) -> dict[str, Any]:
        return {"targets": self._settled.state_dict(), "target_warnings": self._warnings.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._settled.load_state_dict(state.get("targets", {}))
        self._warnings.load_state_dict(state.get("target_warnings", {}))

    def _latest(self, groups: int) -> Tensor:
        return torch.stack(list(self._recent)[-groups:])
