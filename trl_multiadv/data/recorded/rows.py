"""The rows of a data file, one at a time, so that a file may be larger than the memory."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..delimited import name_key

Row = dict[str, Any]

PROMPT_COLUMNS = ("prompt", "input", "problem", "question")
COMPLETION_COLUMNS = ("completion", "output", "response", "generation")
LIST_COLUMNS = tuple(f"{name}s" for name in COMPLETION_COLUMNS)
_JSON_LINES = (".jsonl", ".ndjson")
_DECODER = json.JSONDecoder(strict=False)


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def step_of(path: Path) -> tuple[int, str]:
    """The order of files that are named after their steps."""
    return int(re.sub(r"\D", "", path.stem) or 0), path.name


def find_column(row: Row, names: tuple[str, ...]) -> str | None:
    """The row's spelling of the first of `names` that it has."""
    spelt = {name_key(name): name for name in row}
    return next((spelt[name] for name in names if name in spelt), None)


def read_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Each row with its place. JSON lines and Parquet are streamed; other formats are read whole."""
    if kind_of(path) in _JSON_LINES:
        return _json_lines(path)
    return _parquet(path) if kind_of(path) == ".parquet" else _whole(path)


def _json_lines(path: Path) -> Iterator[tuple[str, Row]]:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        try:
            for number, line in enumerate(file, start=1):
                if not line.isspace():
                    yield (place := f"{path}, line {number}"), _object(line, place)
        except (UnicodeDecodeError, EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is not readable as JSON lines in UTF-8: {error}.") from None


def _object(line: str, place: str) -> Row:
    try:
        row = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{place}: invalid JSON ({error}). Each line must hold one whole object.") from None
    if not isinstance(row, dict):
        raise ValueError(f"{place}: a row must be an object, not {row!r:.60}.")
    return row


def _parquet(path: Path) -> Iterator[tuple[str, Row]]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            chunks = file.iter_batches(128, use_threads=False)
            rows: Iterator[Row] = (row for chunk in chunks for row in chunk.to_pylist())
            if "arrow.json" in str(file.schema_arrow):  # So TRL stores messages that differ in their keys.
                from datasets import Features

                rows = map(Features.from_arrow_schema(file.schema_arrow).decode_example, rows)
            for number, row in enumerate(rows, start=1):
                yield f"{path}, row {number}", row
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def _whole(path: Path) -> Iterator[tuple[str, Row]]:
    from ..files import read_file  # It imports `datasets`, which `replay` does not otherwise wait for.

    table = read_file(path, (*PROMPT_COLUMNS, *COMPLETION_COLUMNS, "answer", "reference", "gts"))
    for index, row in enumerate(table.dataset):
        yield table.where(index), row
