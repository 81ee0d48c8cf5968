"""Steering by gradients: predict what a step does to each target, and take the mix that does just enough.

There is one direction for the rewards without a target, and one for each target. A target's gradient times a direction
is its slope along that direction, and times the last step it is the change in its level.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.optimize import minimize

from .bounds import SIGNS, Target, Targets
from .controller import LARGEST_MULTIPLIER

CLOSING = 0.1  # The share of a gap that one step is to close.
SLOPE_RATE = 0.2
TRUST, VALIDATED_TRUST = 0.15, 0.05  # The least share by which a batch's mean corrects the level.
CAUTION = 2.33  # In standard errors of the level.
LEAST_SLOPE = 0.1  # Of its noise. A target's own direction does not truly harm it.
_PENALTY = 1e4  # Of a squared shortfall, against the main direction's share.


@dataclass
class _Track:
    """What is known of one target."""

    slopes: np.ndarray  # Along each direction, at a learning rate of 1.
    margins: dict[str, float]
    level: float = math.nan
    batches: int = 0
    products: int = 0
    own_square: float = 0.0  # The mean square of the products with its own direction.
    drift: float = 0.0  # The variance of a step's measured change about the predicted one.
    noise: float = 0.0  # The variance of a batch's mean.
    skew: float = 0.0  # Its third moment.
    trust: float = TRUST

    def caution(self, side: str) -> float:
        """How far a spell without a rare failure may have misled the level, until validation prompts have told it."""
        if self.trust != TRUST or not self.noise:
            return 0.0
        share = TRUST / 2  # Of one batch's variance, what the level keeps.
        tail = -SIGNS[side] * CAUTION**2 * share * self.skew / self.noise
        return min(max(tail, 0), CAUTION * math.sqrt(share * self.noise))

    def gaps(self, target: Target) -> dict[str, float]:
        """By side, how far the level is from its aim."""
        gaps = target.shortfalls(self.level)
        inside = {side: min(self.margins.get(side, 0.0) + self.caution(side), target.width / 2) for side in gaps}
        return {side: gap + inside[side] for side, gap in gaps.items()}


class Steering:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)
        self._tracks = {name: _Track(np.zeros(1 + len(names)), {}) for name in names}
        self._last = np.zeros(1 + len(names))  # The last step: its mix, times its learning rate.
        self._validated, self.steps = False, 0

    def follow(self, products: np.ndarray, unbiased: Sequence[bool]) -> None:
        """`products` is [targets, directions], of new gradients with the last step's directions.

        They are biased for a target whose rows have been trained on before, and absent for one that has none.
        """
        for own, (track, row, usable) in enumerate(zip(self._tracks.values(), products, unbiased, strict=True), 1):
            predicted = track.slopes @ self._last
            change = row @ self._last if usable else predicted
            track.level += 0.0 if self._validated else float(change)
            if usable and np.any(row):
                track.products += 1
                rate = max(SLOPE_RATE, 1 / track.products)
                track.slopes += rate * (row - track.slopes)
                track.own_square += rate * (row[own] ** 2 - track.own_square)
                track.drift += SLOPE_RATE / 2 * ((change - predicted) ** 2 - track.drift)
        self._validated = False

    def observe(self, name: str, means: np.ndarray, margins: Mapping[str, float], exact: bool) -> None:
        """`means` are those of a new batch's groups. The `margins` are estimates from it, unless they are `exact`."""
        track = self._tracks[name]
        track.batches += 1
        rate, slow = (max(each, 1 / track.batches) for each in (0.1, 0.03))
        track.noise += slow * (means.var() / max(len(means) - 1, 1) - track.noise)
        track.skew += slow * (float(np.mean((means - means.mean()) ** 3)) / len(means) ** 2 - track.skew)
        # Long completions make the products noisy. This is about the gain of a settled Kalman filter.
        gain = math.sqrt(track.drift) / (math.sqrt(track.drift) + math.sqrt(track.noise) or 1)
        trust, mean = max(track.trust, gain * track.trust / TRUST, 1 / track.batches), float(means.mean())
        track.level = mean if math.isnan(track.level) else track.level + trust * (mean - track.level)
        for side, margin in margins.items():
            earlier = margin if exact else track.margins.get(side, margin)
            track.margins[side] = earlier + rate * (margin - earlier)

    def correct(self, means: Mapping[str, float]) -> None:
        """Take the levels from validation prompts."""
        for name in means.keys() & self._tracks.keys():
            self._tracks[name].level, self._tracks[name].trust = means[name], VALIDATED_TRUST
        self._validated = True

    def mix(self, targets: Targets, spreads: np.ndarray, rate: float, steps_left: int) -> np.ndarray:
        """Of length 1, with the main direction first."""
        closing, rows, wanted, ranges = max(CLOSING, 2 / (steps_left + 1)), [], [], []
        for own, (name, track) in enumerate(self._tracks.items(), 1):
            spread, slopes = spreads[own - 1], track.slopes.copy()
            gaps = track.gaps(targets[name]) if spread and track.batches else {}
            slopes[own] = max(slopes[own], LEAST_SLOPE * math.sqrt(track.own_square), 1e-6 * spread)
            # A bound that no step can reach has no say, or its direction would be used to serve other targets.
            gaps = {side: gap for side, gap in gaps.items() if closing * gap > -rate * np.linalg.norm(slopes)}
            if any(gap > 0 and SIGNS[side] * slopes[0] > 0 for side, gap in gaps.items()):
                slopes[0] = 0  # That the other rewards will mend a miss is too noisy an estimate to rely on.
            rows += [SIGNS[side] * rate * slopes / spread for side in gaps]
            wanted += [closing * gap / spread for gap in gaps.values()]
            ranges.append((-LARGEST_MULTIPLIER * ("-" in gaps), LARGEST_MULTIPLIER * ("+" in gaps)))
        mix = best_mix(np.reshape(rows, (len(rows), len(self._last))), np.array(wanted), np.array(ranges))
        self._last, self.steps = rate * mix, self.steps + 1
        return mix

    def state_dict(self) -> dict[str, Any]:
        def plain(track: _Track) -> dict[str, object]:
            return vars(track) | {
                "slopes": track.slopes.tolist(),
                "level": None if math.isnan(track.level) else track.level,
            }

        tracks = {name: plain(track) for name, track in self._tracks.items()}
        return {"tracks": tracks, "last": self._last.tolist(), "validated": self._validated, "steps": self.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """With other targets than it had, it starts afresh."""
        vars(self).update(vars(Steering(self._names)))
        if list(state.get("tracks", ())) != self._names:
            return
        for name in self._names:
            saved = state["tracks"][name]
            own = {item.name: saved[item.name] for item in fields(_Track)}
            own |= {"slopes": np.array(own["slopes"]), "level": math.nan if own["level"] is None else own["level"]}
            self._tracks[name] = _Track(**own)
        self._last, self._validated, self.steps = np.array(state["last"]), state["validated"], state["steps"]


def best_mix(effects: np.ndarray, wanted: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """The unit vector with the largest first entry for which `effects @ mix >= wanted`, or that comes nearest.

    `ranges` is [targets, 2], and bounds the ratio of each other entry to the first.
    """

    def unit(angles: np.ndarray) -> np.ndarray:
        return (mix := np.append(1.0, np.tan(angles))) / np.linalg.norm(mix)

    limits, size = np.arctan(ranges), np.max(np.abs(effects), initial=0)
    if not size or (effects[:, 0] >= wanted).all():
        return unit(np.zeros(len(ranges)))
    # A gap far beyond one step's reach would drown the others in rounding.
    effects, wanted = effects / size, np.minimum(wanted / size, 10.0)

    def loss(angles: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient."""
        mix = unit(angles)
        short = np.maximum(wanted - effects @ mix, 0)
        by_mix = -2 * _PENALTY * short @ effects - np.eye(len(mix))[0]
        return _PENALTY * short @ short - mix[0], (by_mix - mix * (mix @ by_mix))[1:] * mix[0] / np.cos(angles) ** 2

    starts = np.zeros(len(ranges)), np.mean(limits, 1)
    found = (minimize(loss, start, jac=True, method="TNC", bounds=limits) for start in starts)
    return unit(min(found, key=lambda each: each["fun"])["x"])
