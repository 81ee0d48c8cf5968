"""`kl_at_most`: beta is the Lagrange multiplier of a bound on the KL, and a PI controller sets its logarithm."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import Any

FIRST_BETA = 0.1
SMALLEST_BETA, LARGEST_BETA = 0.01, 1000.0
AIM = 0.9  # Of the budget, since a batch's KL is noisy.
PROPORTIONAL_GAIN, INTEGRAL_GAIN = 2.0, 0.2


class KlBudget:
    def __init__(self, budget: float, beta: float) -> None:
        self._budget, self._first = budget, beta
        self._seen: list[float] = []
        self._integral = self.beta = beta

    def observe(self, kl: float) -> None:
        """Take in one micro-batch's mean KL a token, over all ranks."""
        self._seen += [kl] * math.isfinite(kl)

    def update(self, further: float = 0.0) -> float:
        """The next batch's beta. `further` lowers the aim."""
        if self._seen:
            aim = max(AIM * self._budget - further, self._budget / 4)
            error = math.log(min(max(fmean(self._seen) / aim, 0.5), 4))
            self._integral = _clip(self._integral * math.exp(INTEGRAL_GAIN * error))
            self.beta, self._seen = _clip(self._integral * math.exp(PROPORTIONAL_GAIN * error)), []
        return self.beta

    def state_dict(self) -> dict[str, Any]:
        return {"seen": self._seen, "integral": self._integral, "beta": self.beta}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._seen = state.get("seen", [])
        self._integral, self.beta = state.get("integral", self._first), state.get("beta", self._first)


def _clip(beta: float) -> float:
    return min(max(beta, SMALLEST_BETA), LARGEST_BETA)
