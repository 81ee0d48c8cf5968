"""Collect the scores of a reader's parts, and find which parts make up each group and batch."""

import math
import re
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..limits import check_columns
from .parts import Part

_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(["", "none", "null", "n/a", "na"], math.nan)
_WITH_COMMA = re.compile(r"\s*[-+]?[\d.]*,[\d.,]+\s*")


class Grouping(NamedTuple):
    """Batches and groups stand in the order in which they first appear."""

    parts: np.ndarray  # The parts' numbers, group by group.
    part_counts: np.ndarray  # Of each group.
    rows: np.ndarray  # The completions' numbers, group by group.
    group_sizes: np.ndarray
    batch_sizes: np.ndarray


class Scores:
    """Keeps eight bytes for each score, and none of the text."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._columns: dict[str, array] = {}
        self._faults: dict[str, str] = {}
        self._typed: set[str] = set()  # The columns with a number that was not written as text.
        self._spelt: set[str] = set()
        self._sizes, self._batches, self._groups = array("q"), array("q"), array("q")
        self._weights: dict[int, dict[str, float]] = {}
        self.reweighted: set[str] = set()  # The rewards whose weight differs within some batch.
        self.count = 0
        for part in parts:
            self._add(part)

    def names(self, spelt_too: bool = False) -> list[str]:
        """The columns that hold a number or nothing at all. With `spelt_too`, also those with a number as text."""
        numbers = self._typed | self._spelt if spelt_too else self._typed
        others = self._faults.keys() | self._spelt
        return [name for name in self._columns if name in numbers or name not in others]

    def has_values(self, name: str) -> bool:
        return name in self._typed or name in self._spelt

    def values(self, name: str) -> np.ndarray:
        """One for each completion, in the order read, with NaN for missing."""
        if name in self._faults:
            raise ValueError(self._faults[name])
        return np.asarray(self._padded(name))

    def weights(self, names: Sequence[str]) -> np.ndarray | None:
        """[batches, rewards], where the layout has them."""
        rows = [[each.get(name, 1.0) for name in names] for each in self._weights.values()]
        return np.array(rows) if rows else None

    def grouping(self) -> Grouping:
        batches, groups = (
            pa.array(np.asarray(keys)).dictionary_encode().indices.to_numpy() for keys in (self._batches, self._groups)
        )
        parts = np.lexsort((groups, batches))
        starts = np.flatnonzero(np.diff(groups[parts], prepend=-1))
        sizes = np.asarray(self._sizes)
        moved = (sizes.cumsum() - sizes)[parts] - (sizes[parts].cumsum() - sizes[parts])
        rows = np.arange(self.count) + moved.repeat(sizes[parts])
        counts, group_sizes = np.diff(starts, append=len(parts)), np.add.reduceat(sizes[parts], starts)
        return Grouping(parts, counts, rows, group_sizes, np.bincount(batches[parts[starts]]))

    def _add(self, part: Part) -> None:
        for name, cells in part.scores.items():
            if len(cells) == part.size:
                self._padded(name).extend([self._number(cell, name, part.place) for cell in cells])
            else:
                self._padded(name)
                problem = f"{part.place}: {name!r} has {len(cells)} values for {part.size} completions."
                self._faults.setdefault(name, problem)
        check_columns(len(self._columns), f"{part.place}: the dump")
        self.count += part.size
        self._sizes.append(part.size)
        self._batches.append(batch := hash((part.batch,)))
        self._groups.append(hash((part.batch, part.group)))
        if part.weights is not None:
            known = self._weights.setdefault(batch, {})
            self.reweighted.update(name for name, each in part.weights.items() if known.setdefault(name, each) != each)

    def _padded(self, name: str) -> array:
        if (column := self._columns.get(name)) is None:
            column = self._columns[name] = array("d")
        if len(column) < self.count:
            column.extend(array("d", [math.nan]) * (self.count - len(column)))
        return column

    def _number(self, cell: object, name: str, place: str) -> float:
        if cell is None:
            return math.nan
        try:
            # verl writes NumPy's numbers as text.
            value = _WORDS.get(cell.strip().lower(), cell) if isinstance(cell, str) else cell
            number = float(value)  # type: ignore[arg-type]
        except (OverflowError, TypeError, ValueError):
            if name not in self._faults:
                self._faults[name] = f"{place}: {cell!r:.40} in column {name!r} is not a number."
                if isinstance(cell, str) and _WITH_COMMA.fullmatch(cell):
                    self._spelt.add(name)  # It is meant as a score, which must not be computed anew in silence.
                    self._faults[name] += " Its comma is ambiguous here. Use decimal points only."
            return math.nan
        if not math.isnan(number):
            (self._spelt if isinstance(cell, str) else self._typed).add(name)
        if math.isinf(number):
            self._faults.setdefault(name, f"{place}: reward {name!r} is infinite. Give a number, or leave it empty.")
        return number
