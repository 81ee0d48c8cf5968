"""Each row's task: the checks of `task_column` and `task_shares`, and the figures logged for each task."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor

from ..names import suggest
from .adapter import dataset_columns
from .rollout import Inputs, Rollout


def task_name(cell: object) -> str | None:
    return None if cell is None else str(cell)


def rows_by_task(dataset: Dataset, column: str) -> dict[str | None, list[int]]:
    rows: dict[str | None, list[int]] = {}
    for row, cell in enumerate(dataset[column][:]):
        rows.setdefault(task_name(cell), []).append(row)
    return rows


def gather_tasks(inputs: Inputs, column: str | None) -> list[str | None]:
    """The task of each completion of all ranks."""
    return gather_object([task_name(row.get(column)) for row in inputs]) if column else []


def check_tasks(column: str | None, shares: Mapping[str, float] | None, dataset: object) -> None:
    if column is None:
        if shares:
            raise ValueError("`task_shares` needs `task_column`, the column that holds each row's task.")
        return
    if (columns := dataset_columns(dataset)) and column not in columns:
        raise ValueError(f"The dataset has no column {column!r}, which task_column names. {suggest(column, columns)}")
    if shares and not any(shares.values()):
        raise ValueError("Every task has a share of 0, which leaves nothing to train on.")
    if not shares or dataset is None:
        return
    if not isinstance(dataset, Dataset):
        raise ValueError("`task_shares` draws prompts by index, which a streaming dataset does not allow.")
    tasks = rows_by_task(dataset, column)
    for task, share in shares.items():
        if share and task not in tasks:
            raise ValueError(f"`task_shares` names {task!r}, which has no rows. {suggest(task, filter(None, tasks))}")
    for name, rows in tasks.items():
        if name not in shares:
            raise ValueError(f"`task_shares` has no share for {name!r}, the task of row {rows[0]}. 0 leaves it out.")


class TaskWindow:
    """Each task's figures since the last log."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = [*names, "completions/mean_length"]
        self._sampled: dict[str, list[Tensor]] = {}
        self._trained: Counter[str | None] = Counter()

    def add(self, trained: Rollout, sampled: Sequence[Rollout]) -> None:
        self._trained.update(trained.tasks)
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
