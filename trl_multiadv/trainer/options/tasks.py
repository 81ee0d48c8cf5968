"""Check `task_column` and `task_shares` against the data."""

from collections.abc import Mapping

from datasets import Dataset

from ...data.task_rows import rows_by_task
from ...names import suggest
from ..attach.adapter import dataset_columns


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
        raise ValueError(f"`task_shares` needs a Dataset, not a {type(dataset).__name__}.")
    tasks = rows_by_task(dataset, column)
    for task, share in shares.items():
        if share and task not in tasks:
            raise ValueError(f"`task_shares` names {task!r}, which has no rows. {suggest(task, filter(None, tasks))}")
    for name, rows in tasks.items():
        if name not in shares:
            raise ValueError(f"`task_shares` has no share for {name!r}, the task of row {rows[0]}. 0 leaves it out.")
