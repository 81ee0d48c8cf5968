"""Which row of the training data a prompt is, and further rows for dynamic sampling."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np
from accelerate.utils import gather_object

from ...data.task_rows import task_name
from ..attach.adapter import RunView
from ..rollout import Inputs
from .shares import TaskRows

ANY_TASK = ""
_KEY = "_multiadv_row"


class NumberedRows:
    """The training data as its loader sees it. Each row carries its index, which `unnumbered` takes off again."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, object]:
        return {**self._dataset[index], _KEY: int(index)}


def unnumbered(inputs: Inputs) -> Inputs:
    return [{key: cell for key, cell in row.items() if key != _KEY} for row in inputs]


def gather_tasks(inputs: Inputs, column: str | None) -> list[str | None]:
    """The task of each completion of all ranks."""
    return gather_object([task_name(row.get(column)) for row in inputs]) if column else []


def gather_indices(inputs: Inputs) -> list[int]:
    """The row of each completion of all ranks. Streams and evaluation have none."""
    return gather_object([cast(int, row[_KEY]) for row in inputs]) if _KEY in inputs[0] else []


def own_inputs(trl: RunView, indices: Sequence[int]) -> Inputs:
    """This rank's part of a batch with one group for each of these rows."""
    data, repeated = NumberedRows(trl.train_dataset), np.repeat(indices, trl.num_generations).tolist()
    return [data[index] for index in repeated[trl.own_rows(len(repeated))]]


class MoreRows:
    """A shuffled order of our own, which leaves the data loader's position alone. With `column`, one for each task."""

    def __init__(self, trl: RunView, column: str | None) -> None:
        self._trl, self._column = trl, column
        self._drawn = Counter[str]()
        self._task_rows: TaskRows | None = None

    def next(self, task: str) -> int:
        drawn, size = self._drawn[task], len(self._trl.train_dataset)
        self._drawn[task] += 1
        if self._column is None:
            return int(_order(self._trl.args.seed, drawn // size, size)[drawn % size])
        self._task_rows = self._task_rows or TaskRows(self._trl, self._column, stream=1)
        return self._task_rows.row(task, drawn)

    def state_dict(self) -> dict[str, Any]:
        by_task = {task: count for task, count in self._drawn.items() if task != ANY_TASK}
        return {"drawn": self._drawn[ANY_TASK]} | ({"drawn_by_task": by_task} if by_task else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._drawn = Counter({ANY_TASK: state.get("drawn", 0), **state.get("drawn_by_task", {})})
        self._task_rows = None


@lru_cache(maxsize=1)
def _order(seed: int, cycle: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, cycle]).permutation(size)
