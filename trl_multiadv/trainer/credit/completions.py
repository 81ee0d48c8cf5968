"""Credit for whole completions: one advantage each, from the estimator."""

from torch import Tensor

from ...estimators.noise import explain_with_noise
from ..rollout import Rollout
from ..setup import Setup
from ..stages import Assignment


class EstimatorCredit:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def assign(self, rollout: Rollout, weights: Tensor) -> Assignment:
        setup = self._setup
        explanation = explain_with_noise(rollout.grouped_rewards, setup.estimator, weights, setup.noise, setup.names)
        return Assignment(rollout.own(explanation.advantages.flatten()), explanation)
