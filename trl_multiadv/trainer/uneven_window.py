"""The logged figures of batches whose groups are padded, each batch to its own largest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor
from torch.nn.functional import pad

from ..estimators.diagnostics import Tally
from ..estimators.explain import Explanation
from ..targets import Target
from .metrics import MetricWindow
from .rollout import Rollout
from .stages import ByTurn


class UnevenWindow:
    def __init__(self, names: Sequence[str], targets: Mapping[int, Target]) -> None:
        self._names, self._window, self._unpadded = names, MetricWindow(names, targets), Tally()
        self._batches: list[tuple[list[Rollout], Explanation, Tensor, ByTurn | None]] = []

    def add(
        self, sampled: Sequence[Rollout], explained: Explanation, weights: Tensor, by_turn: ByTurn | None, real: Tensor
    ) -> None:
        scores = [replace(each, batch={}) for each in sampled]  # The tokens need not wait for the next log.
        self._batches.append((scores, explained, weights, by_turn))
        self._unpadded.add_rewards(explained.rewards, real)

    def flush(self) -> dict[str, float]:
        if not self._batches:
            return {}
        width = max(explained.advantages.size(1) for _, explained, _, _ in self._batches)
        for sampled, explained, weights, by_turn in self._batches:
            self._window.add(sampled, _widened(explained, width), weights, by_turn)
        missing = zip(self._names, self._unpadded.figures()["missing"].tolist(), strict=True)
        self._batches, self._unpadded = [], Tally()
        return self._window.flush() | {f"rewards/{name}/missing": share for name, share in missing}


def _widened(explained: Explanation, width: int) -> Explanation:
    more, parts = (0, width - explained.advantages.size(1)), explained.contributions
    return replace(
        explained,
        rewards=pad(explained.rewards, (0, 0, *more), value=math.nan),
        advantages=pad(explained.advantages, more),
        contributions=None if parts is None else pad(parts, (0, 0, *more)),
    )
