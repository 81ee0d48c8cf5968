"""The rows of a data file, one at a time, so that a file may be larger than the memory."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..delimited import Cells, name_key, read_delimited
from ..numbers import is_numbers, parse_numbers

Row = dict[str, Any]

PROMPT_COLUMNS = ("prompt", "input", "problem", "question")
COMPLETION_COLUMNS = ("completion", "output", "response", "generation")
LIST_COLUMNS = tuple(f"{name}s" for name in COMPLETION_COLUMNS)
ANSWERS = ("answer", "reference", "ground_truth")
_LITERAL = (*PROMPT_COLUMNS, *COMPLETION_COLUMNS, *ANSWERS, "gts", "solution")
_REWARD_WORD = re.compile(r"(^|_)(reward|score|penalty|bonus)s?(_|$)")
# By the first or the last word of a name: a count, a timing, a flag of how generation went, or bookkeeping.
_OTHER_FIGURE = re.compile(
    r"^(n|num|timing|time)_|^(answer|reference|pred|lengths)$|(^|_)("
    r"time|ms|s|secs?|seconds|duration|latency|elapsed|timestamp"
    r"|truncated|clipped|overlong|completed?|finished|done|filtered|padding|errors?|timeout|timed_out"
    r"|id|idx|index|step|epoch|seed|version|turns|advantages?|entropy|logprobs?)$"
)
_JSON_LINES = (".jsonl", ".ndjson")
_DECODER = json.JSONDecoder(strict=False)


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def step_of(path: Path) -> tuple[list[int], str]:
    """The order of files that are named after their steps, or lie in folders that are."""
    return [int(re.sub(r"\D", "", name) or 0) for name in (*path.parent.parts, path.stem)], path.name


def may_be_reward(name: str) -> bool:
    """For a layout that does not say which of its numbers are rewards."""
    key = name_key(re.sub(r"[./]", "_", name))
    return bool(_REWARD_WORD.search(key)) or not _OTHER_FIGURE.search(key)


def with_answers(row: Row, truth: str) -> Row:
    """The column `truth`, if there is one, also under the names that rewards read."""
    return dict.fromkeys(ANSWERS, row[truth]) | row if truth in row else row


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
    from ..files import read_file, table_of  # They import `datasets`, which `replay` does not otherwise wait for.

    delimited = kind_of(path) in (".csv", ".tsv")
    table = (
        table_of(_pointed(read_delimited(path, _LITERAL)), path, _LITERAL) if delimited else read_file(path, _LITERAL)
    )
    for index, row in enumerate(table.dataset):
        yield table.where(index), row


def _pointed(cells: Cells) -> Cells:
    """With decimal points in its columns of numbers. If the commas are ambiguous, they stay, for `Scores` to refuse."""

    def has(column: pa.Array, pattern: str) -> bool:
        return pc.any(pc.match_substring_regex(column, pattern)).as_py()

    marked = {
        name: column
        for name, column in cells.columns.items()
        if name_key(name) not in _LITERAL and has(column, "[.,]") and is_numbers(column)
    }
    if any(has(column, ",") for column in marked.values()):
        with suppress(ValueError):
            values = parse_numbers(marked, cells.delimiter, str).T
            texts = (pa.array(each, from_pandas=True).cast(pa.large_string()).fill_null("") for each in values)
            return replace(cells, columns=cells.columns | dict(zip(marked, texts, strict=True)))
    return cells
