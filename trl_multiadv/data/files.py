"""Read one JSONL, JSON, CSV, TSV or Parquet file."""

import ast
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset

from trl_multiadv.data.delimited import Cells, name_key, read_delimited
from trl_multiadv.data.limits import memory
from trl_multiadv.data.table import Table, WrittenFloat, dataset_from
from trl_multiadv.data.text import read_text

# Python and pandas write NaN for a missing cell. Tabs and line breaks typed inside a string have only one reading.
_DECODER = json.JSONDecoder(
    parse_float=WrittenFloat, parse_constant=lambda name: None if name == "NaN" else WrittenFloat(name), strict=False
)
_GAP = re.compile(r"[\s,\ufeff]*")


def file_kind(path: Path) -> str | None:
    """The path's suffix, if it is that of a data file."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix if suffix in _READERS else None


def read_file(path: Path, literal: Collection[str]) -> Table:
    """Read a data file. The `literal` columns, which hold prompts and answers, keep their spelling."""
    kind = file_kind(path)
    if kind is None:
        raise ValueError(f"Cannot tell the format of {path}. Its name must end in one of: {', '.join(_READERS)}.")
    return _READERS[kind](path, {name_key(name) for name in literal})


def parse_nested(text: str) -> list | dict | None:
    """The list or object in a cell, as JSON or as pandas writes it; None for any other text."""
    if text.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            try:
                value = parse(text.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            return value if isinstance(value, list | dict) else None
    return None


def _read_parquet(path: Path, literal: set[str]) -> Table:
    try:
        metadata = pq.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        if (size := sum(group.total_byte_size for group in groups)) > memory():
            raise ValueError(
                f"{path} unpacks to {size / 2**30:.1f} GiB, more than this machine's memory, and would be read whole. "
                "Use a part of it, or a folder from save_to_disk."
            )
        return Table.from_dataset(Dataset(pq.read_table(path)), str(path))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def _read_cells(path: Path, literal: set[str]) -> Table:
    return table_of(read_delimited(path, literal), path, literal)


def table_of(cells: Cells, path: Path, literal: Collection[str]) -> Table:
    """`literal` holds the keys of the columns that stay text."""
    columns = {}
    for name, column in cells.columns.items():
        columns[name] = values = [cell if cell.strip() else None for cell in column.to_pylist()]
        if name_key(name) not in literal and all(cell is None or parse_nested(cell) is not None for cell in values):
            columns[name] = [cell and parse_nested(cell) for cell in values]
    return Table(dataset_from(columns), str(path), cells.lines, "line")


def _read_json(path: Path, literal: set[str]) -> Table:
    documents = list(_documents(read_text(path), path))
    rows, places, unit = [row for _, row in documents], [line for line, _ in documents], "line"
    if len(rows) == 1 and (inner := _rows_within(rows[0], literal, file_kind(path) == ".json")) is not None:
        rows, places, unit = inner, list(range(1, len(inner) + 1)), "row"
    if not any(rows):
        raise ValueError(f"{path} has no rows.")
    for place, row in zip(places, rows, strict=True):
        if not isinstance(row, dict):
            example = '{"prompt": "..."}'
            raise ValueError(f"{path}, {unit} {place}: a row must be an object such as {example}, not {row!r:.60}.")
    return replace(Table.from_rows(rows, str(path), lambda key: name_key(key) in literal), places=places, unit=unit)


def _documents(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value in the text with its first line, however the values are spread over lines."""
    start, end, line = 0, 0, 1
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line = error.lineno if text[start] == "[" else line  # A torn object is noticed only on the next line.
            place = f"line {error.lineno}, column {error.colno}"
            raise ValueError(
                f"{path}, line {line}: invalid JSON ({error.msg.removesuffix(' at')} at {place})."
            ) from None
        except (RecursionError, ValueError) as error:
            raise ValueError(f"{path}, line {line}: invalid JSON ({error}).") from None
        yield line, value


def _rows_within(document: Any, literal: set[str], may_be_columns: bool) -> list | None:
    """The rows of a document that holds a whole table; None if it is a single row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    values = list(document.values())
    if not any(name_key(name) in literal for name in document):
        lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
        return lists[0] if len(lists) == 1 else None
    if may_be_columns and all(isinstance(value, dict) for value in values):  # pandas' default layout
        return [{name: column.get(index) for name, column in document.items()} for index in values[0]]
    if may_be_columns and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return None


_READERS: dict[str, Callable[[Path, set[str]], Table]] = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _read_json),
    **dict.fromkeys([".csv", ".tsv"], _read_cells),
    ".parquet": _read_parquet,
}
