"""The training prompts that no completion has solved. Their labels are often wrong."""

import heapq
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

FEWEST = 8  # Completions. Fewer failures say little.
SHOWN = 20
_WITH_TEXT = 50 * SHOWN

Group = dict[str, Any]


class Failure(NamedTuple):
    row: int
    completions: int
    group: Group | None  # One of the row's, with text.


@dataclass
class Unsolved:
    """Follows the first reward that training maximises. A completion solves a prompt if it scores above 0."""

    reward: str | None = None
    solved: set[int] = field(default_factory=set)
    _failures: dict[int, int] = field(default_factory=dict)
    _groups: dict[int, Group] = field(default_factory=dict)

    def add(self, groups: list[Group], names: list[str], rewards: np.ndarray) -> None:
        """`rewards` is [rewards, groups, completions]."""
        first = groups[0]
        maximised = (name for name in names if first["weights"][name] > 0 and name not in first.get("targets", ()))
        self.reward = self.reward or next(maximised, None)
        if self.reward not in names:
            return
        scores = rewards[names.index(self.reward)]
        for group, best, count in zip(groups, np.fmax.reduce(scores, 1), (~np.isnan(scores)).sum(1), strict=True):
            row = group["row"]
            if best > 0:
                self.solved.add(row)
                self._failures.pop(row, None)
                self._groups.pop(row, None)
            elif row not in self.solved and not math.isnan(best):
                failures = self._failures[row] = self._failures.get(row, 0) + int(count)
                if "completions" in group and failures >= FEWEST and self._has_room(row):
                    self._groups[row] = group

    def __len__(self) -> int:
        return sum(count >= FEWEST for count in self._failures.values())

    def worst(self) -> list[Failure]:
        """Those that failed most often, of those with text if there is any."""
        rows = self._groups or [row for row, count in self._failures.items() if count >= FEWEST]
        chosen = heapq.nlargest(SHOWN, rows, self._failures.__getitem__)
        return [Failure(row, self._failures[row], self._groups.get(row)) for row in chosen]

    def _has_room(self, row: int) -> bool:
        return row in self._groups or len(self._groups) < _WITH_TEXT
