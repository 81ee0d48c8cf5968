"""Each row's task."""

from datasets import Dataset


def task_name(cell: object) -> str | None:
    return None if cell is None else str(cell)


def rows_by_task(dataset: Dataset, column: str) -> dict[str | None, list[int]]:
    rows: dict[str | None, list[int]] = {}
    for row, cell in enumerate(dataset[column][:]):
        rows.setdefault(task_name(cell), []).append(row)
    return rows
