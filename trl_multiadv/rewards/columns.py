"""Read the cells of a dataset's column, where one bad cell must not end a run."""

import json
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class WarnOnce:
    """One bad row must not end a long run, and a thousand must not flood its log."""

    def __init__(self) -> None:
        self._said = False

    def __call__(self, problem: str) -> None:
        if not self._said:
            self._said = True
            warnings.warn(f"{problem.rstrip('.')}. Such rows get no reward (None); this is said once.", stacklevel=2)


class Column:
    """Reads a dataset column's cells with `parse`. An empty cell is `None`; so is a bad one, with a warning."""

    def __init__(self, reward: str, name: str) -> None:
        self.reward, self.name, self._warn = reward, name, WarnOnce()

    def read(self, batch: dict[str, Any], parse: Callable[[Any], T]) -> list[T | None]:
        return [self.read_cell(cell, parse) for cell in batch[self.name]]

    def read_cell(self, cell: Any, parse: Callable[[Any], T]) -> T | None:
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            return None
        try:
            return parse(cell)
        except ValueError as error:
            self._warn(f"{self.reward} cannot use {str(cell)[:80]!r} in column {self.name!r}: {error}")
            return None


def decoded(cell: Any) -> Any:
    """A cell that holds a list or an object, which a CSV file can only give as JSON text."""
    if not isinstance(cell, str):
        return cell
    try:
        return json.loads(cell)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error})") from error


def without_nulls(value: Any) -> Any:
    """A nested cell without the keys that a table pads its objects with."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value
