"""Each row's task."""

from accelerate.utils import gather_object
from datasets import Dataset

from ..rollout import Inputs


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
