"""Say once why a target is missed: its reward never varies, another target conflicts, or it is out of reach."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..estimators.stats import GROUP, Moments
from .bounds import Targets
from .controller import LARGEST_MULTIPLIER, MEMORY, Multiplier

PATIENCE = 20  # Batches.
PROGRESS = 0.1  # Closing this share of the gap shows that the model is still on its way.
CONFLICT = -0.3  # The correlation within groups below which two rewards pull against each other.


@dataclass
class _History:
    recent: list[float] = field(default_factory=list)  # The last batches' means.
    nearest: float | None = None  # The best batch's mean.
    gap: float | None = None  # At the last progress.
    stalled: int = 0
    constant: int = 0
    batches: int = 0
    covariances: dict[str, float] = field(default_factory=dict)  # Within groups, with each target's reward.
    warned: bool = False


class TargetWarnings:
    def __init__(self, columns: Iterable[int], names: Sequence[str], may_be_missing: bool = False) -> None:
        self._columns, self._may_be_missing = list(columns), may_be_missing
        self._names = [names[column] for column in self._columns]
        self._histories = {name: _History() for name in self._names}

    def observe(self, rounds: list[Tensor], targets: Targets, multipliers: Mapping[str, Multiplier]) -> list[str]:
        """The warnings that this batch makes due."""
        if not self._names:
            return []
        rewards = torch.cat(rounds)[..., self._columns].double()
        group = Moments(rewards, GROUP, ddof=1)
        centred = group.centred.flatten(0, 1)
        covariances: list[list[float]] = (centred.T @ centred / len(centred)).tolist()
        for index, name in enumerate(self._names):
            history, target = self._histories[name], targets[name]
            history.batches += 1
            history.constant = 0 if group.varies[..., index].any() else history.constant + 1
            for other, covariance in zip(self._names, covariances[index], strict=True):
                history.covariances[other] = _running(history.covariances.get(other), covariance)
            if math.isnan(mean := rewards[..., index].nanmean().item()):
                continue
            history.recent = [*history.recent, mean][-MEMORY:]
            if history.nearest is None or target.gap(mean) < target.gap(history.nearest):
                history.nearest = mean
            gap = target.gap(sum(history.recent) / len(history.recent))
            dominates = abs(multipliers[name].value) > LARGEST_MULTIPLIER / 2
            if dominates and history.gap is not None and gap > (1 - PROGRESS) * history.gap > 0:
                history.stalled += 1
            else:
                history.stalled, history.gap = 0, gap
        due = [name for name, each in self._histories.items() if max(each.stalled, each.constant) >= PATIENCE]
        return self._warnings(due, targets, multipliers)

    def finish(self, targets: Targets, multipliers: Mapping[str, Multiplier]) -> list[str]:
        """A run that ends too soon for the warnings above gets them now."""
        return self._warnings([name for name, each in self._histories.items() if each.batches], targets, multipliers)

    def state_dict(self) -> dict[str, Any]:
        return {name: asdict(history) for name, history in self._histories.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._histories = {name: _History(**state.get(name, {})) for name in self._names}

    def _warnings(self, names: list[str], targets: Targets, multipliers: Mapping[str, Multiplier]) -> list[str]:
        warnings = []
        for name in names:
            history, target = self._histories[name], targets[name]
            # Noise puts about half of the batches on each side of a target that is being held.
            unseen = history.nearest is None and self._may_be_missing
            if not (history.warned or unseen) and all(target.gap(mean) > 0 for mean in history.recent):
                history.warned = True
                warnings.append(self._explain(name, targets, multipliers))
        return warnings

    def _explain(self, name: str, targets: Targets, multipliers: Mapping[str, Multiplier]) -> str:
        history, labels = self._histories[name], {each: f"{each!r} ({target})" for each, target in targets.items()}
        if history.nearest is None:
            return f"The target {labels[name]} has no effect: its reward is always missing. Check the function."
        if history.constant >= min(PATIENCE, history.batches):
            return (
                f"The target {labels[name]} is missed, at {history.recent[-1]:.3g}, and its reward has not varied "
                f"within a group for {history.constant} batches, so no weight can move it. Check the function, give "
                "partial credit, or raise num_generations."
            )
        for other in self._names:
            rival = self._histories[other]
            spread = math.sqrt(history.covariances[name] * rival.covariances[other])
            pull = multipliers[name].value * multipliers[other].value
            opposed = math.copysign(1, pull) * history.covariances[other] < CONFLICT * spread
            if opposed and abs(multipliers[other].value) > abs(multipliers[name].value) / 3:
                rival.warned = True
                return (
                    f"The targets {labels[name]} and {labels[other]} conflict: completions that help one "
                    f"hurt the other. They came to {history.nearest:.3g} and {rival.nearest:.3g} at best, and are now "
                    f"at {history.recent[-1]:.3g} and {rival.recent[-1]:.3g}. Loosen one of them."
                )
        return (
            f"The target {labels[name]} is out of reach of this run: its mean came to {history.nearest:.3g} in "
            "the best batch, and the other rewards pay for the attempt. "
            "Loosen it, or train longer or at a higher learning rate."
        )


def _running(average: float | None, value: float) -> float:
    return value if average is None else average + (value - average) / MEMORY
