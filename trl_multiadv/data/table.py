"""Rows that remember where they came from, with cells that come back as they went in."""

import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, partial
from itertools import accumulate
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features, Json

from trl_multiadv.data.limits import check_columns


class WrittenFloat(float):
    """A number from a JSON file, which keeps its spelling."""

    written: str

    def __new__(cls, written: str) -> "WrittenFloat":
        number = super().__new__(cls, written)
        number.written = written
        return number


class _ExactJson(Json):
    """The parser of `datasets.Json` reads 0.3 as 0.30000000000000004 and refuses large integers."""

    def decode_example(self, example_data: str | None, token_per_repo_id: object = None) -> Any:
        return None if example_data is None else json.loads(example_data)


@dataclass(frozen=True)
class Table:
    """A dataset, with the name of its source and the place of each row in it, for error messages."""

    dataset: Dataset
    name: str
    places: Sequence[int]
    unit: str = "row"
    written: Sequence[Any] = ()
    """Each row's prompt with its messages in the form that the source has, once the prompts are made."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, name: str) -> "Table":
        return cls(dataset.with_format(None), name, range(1, len(dataset) + 1))

    @classmethod
    def from_rows(cls, rows: Sequence[dict], name: str, literal: Callable[[str], bool] = lambda _: True) -> "Table":
        """Rows may differ in their keys. Numbers in the `literal` columns keep their spelling."""
        keys = dict.fromkeys(key for row in rows for key in row)
        check_columns(len(keys), name)
        columns = {key: unify([row.get(key) for row in rows], keep_spelling=literal(key)) for key in keys}
        return cls.from_dataset(dataset_from(columns), name)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def columns(self) -> list[str]:
        return self.dataset.column_names

    def where(self, index: int) -> str:
        return f"{self.name}, {self.unit} {self.places[index]}"

    def values(self, column: str) -> list[Any]:
        return self.dataset.select_columns([column])[:][column]

    def take(self, indices: Sequence[int]) -> "Table":
        dataset = self.dataset.select(indices, keep_in_memory=True)
        written = [self.written[index] for index in indices] if self.written else ()
        return replace(self, dataset=dataset, places=[self.places[index] for index in indices], written=written)

    def without(self, column: str) -> "Table":
        return replace(self, dataset=self.dataset.remove_columns(column))

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Rename columns, replacing any others that have the new names."""
        replaced = [name for name in self.columns if name in names.values() and name not in names]
        return replace(self, dataset=self.dataset.remove_columns(replaced).rename_columns(dict(names)))

    def with_column(self, column: str, values: list[Any]) -> "Table":
        stored, features = self.dataset.with_format("arrow")[:], self.dataset.features
        kept = {name: (stored[name], features[name]) for name in self.columns}
        return replace(self, dataset=_assemble({**kept, column: _encode(values)}))


def dataset_from(columns: Mapping[str, list[Any]]) -> Dataset:
    return _assemble({name: _encode(values) for name, values in columns.items()})


def stack(datasets: Sequence[Dataset]) -> Dataset:
    """The rows of all. A column that one lacks is empty there, and one whose type differs keeps each cell as it is."""
    # Selected rows come as a chunk each, and `datasets` would cut every other column at each of them.
    stored = [each.with_format("arrow")[:].combine_chunks() for each in datasets]
    starts = list(accumulate(map(len, datasets), initial=0))
    owners: dict[str, dict[int, tuple[pa.DataType, object]]] = {}
    for index, each in enumerate(datasets):
        for name, feature in each.features.items():
            owners.setdefault(name, {})[index] = stored[index][name].type, feature
    check_columns(len(owners), "The mixture")
    nulls = cache(partial(pa.nulls, starts[-1]))  # Every gap is a view of these, and takes no memory of its own.
    columns: dict[str, tuple[pa.Array, Any]] = {}
    for name, kinds in owners.items():
        (kind, feature), *others = kinds.values()
        if all(other == (kind, feature) for other in others):
            parts = [stored[index][name] for index in kinds]
        else:
            parts = [pa.chunked_array([_as_json(datasets[index][name][:])[0]]) for index in kinds]
            kind, feature = pa.json_(), _ExactJson()
        chunks, end = [], 0
        for index, part in zip(kinds, parts, strict=True):
            chunks += [nulls(kind)[end : starts[index]], *part.chunks]
            end = starts[index + 1]
        columns[name] = pa.chunked_array(filter(len, [*chunks, nulls(kind)[end:]]), kind), feature
    return _assemble(columns)


def row_count(size: float, rows: int) -> int:
    """`size` rows, or below 1 that share of `rows`."""
    return max(1, round(size * rows)) if 0 < size < 1 else int(size)


def as_written(value: Any) -> str:
    """A cell as text: a string as it is, and anything else as JSON spells it."""
    if isinstance(value, WrittenFloat):
        return value.written
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def unify(values: list[Any], *, keep_spelling: bool) -> list[Any]:
    """Give a column of scalars one type: numbers where that loses nothing, else the text of each cell."""
    present = [value for value in values if value is not None]
    kinds = {float if isinstance(value, float) else type(value) for value in present}
    if not kinds <= {str, int, float, bool} or kinds in ({str}, {bool}):
        return values
    if kinds == {int} and all(abs(value) < 2**63 for value in present):
        return values
    if float in kinds and kinds <= {int, float} and all(_fits_float(value, keep_spelling) for value in present):
        return [None if value is None else float(value) for value in values]
    return [None if value is None else as_written(value) for value in values]


def _fits_float(number: float, keep_spelling: bool) -> bool:
    written = as_written(number)
    shortest = repr(float(written))
    return written == shortest if keep_spelling else Decimal(written) == Decimal(shortest)


def _encode(values: list[Any]) -> tuple[pa.Array, Any]:
    """Store a column in Arrow's own types unless they would change a cell, as by giving all objects the same keys."""
    try:
        stored = pa.array(values)
        if not pa.types.is_nested(stored.type) or repr(stored.to_pylist()) == repr(values):
            return stored, Features.from_arrow_schema(pa.schema({"cell": stored.type}))["cell"]
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    return _as_json(values)


def _as_json(values: list[Any]) -> tuple[pa.Array, Any]:
    texts = [None if value is None else json.dumps(value, default=str) for value in values]
    return pa.array(texts, pa.json_()), _ExactJson()


def _assemble(columns: Mapping[str, tuple[pa.Array, Any]]) -> Dataset:
    features = Features({name: feature for name, (_, feature) in columns.items()})
    table = pa.table({name: stored for name, (stored, _) in columns.items()})
    # Left to itself, `datasets` hashes every cell, to name cache files that a table in memory never has.
    return Dataset(table, DatasetInfo(features=features), fingerprint=uuid.uuid4().hex)
