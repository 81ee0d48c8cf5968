"""The figures that are logged for each task."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from ..rollout import Rollout


class TaskWindow:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = [*names, "completions/mean_length"]
        self._sampled: dict[str, list[Tensor]] = {}
        self._trained: Counter[str | None] = Counter()

    def add(self, trained: Sequence[str | None], sampled: Sequence[Rollout]) -> None:
        self._trained.update(trained)
        for rollout in sampled:
            figures = torch.cat([rollout.rewards.double(), rollout.lengths.double().unsqueeze(1)], dim=1)
            for task in dict.fromkeys(rollout.tasks):
                if task is not None:
                    own = torch.tensor([each == task for each in rollout.tasks])
                    self._sampled.setdefault(task, []).append(figures[own])

    def flush(self) -> dict[str, float]:
        figures: dict[str, float] = {}
        for task, parts in self._sampled.items():
            means = zip(self._names, torch.cat(parts).nanmean(0).tolist(), strict=True)
            figures |= {f"tasks/{task}/{name}": mean for name, mean in means if not math.isnan(mean)}
            figures[f"tasks/{task}/completions/share"] = self._trained[task] / self._trained.total()
        self._sampled, self._trained = {}, Counter()
        return figures
