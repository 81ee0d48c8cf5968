"""Read the tables that TRL writes with `log_completions=True`.

A table has `step`, `prompt`, `completion`, the rewards, any columns from `log_extra`, and `advantage`. It shows the
latest batch, whether that came from training or evaluation, and whether or not it was shown before.
"""

import hashlib
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

from ...runs.files import latest_trainer_state
from .parts import Part, Reader
from .rows import Row, may_be_reward, read_rows

_OWN_COLUMNS = ("step", "prompt", "completion", "advantage")

Rows = Iterator[tuple[str, Row]]
Tables = Callable[[], Iterator[tuple[object, Rows]]]
"""Reads each table anew, with its step."""


class _Batch(NamedTuple):
    number: int  # Among the steps of all files.
    step: object
    runs: set[int]  # The lengths of the runs of equal prompts.
    single_precision: list[str]


def read_trl(paths: Sequence[Path]) -> Reader:
    folder = paths[0].absolute().parent
    history = latest_trainer_state(folder.parent).get("log_history", []) if folder.name == "completions" else []
    left_out = Counter[str]()
    # Rewards come before the extra columns, in every table, and have passed through float32.
    parts, likely = read_tables(paths, partial(_steps, paths), evaluated_steps(history), left_out)
    logged = {key for entry in history for key in entry}

    def rewards(names: list[str]) -> list[str]:
        known = [name for name in names if f"rewards/{name}/mean" in logged]
        return known or list(takewhile(likely.__contains__, names)) or list(filter(may_be_reward, names))

    guesses = not any(key.startswith("rewards/") for key in logged)
    return Reader(paths, parts, rewards, guesses, left_out=left_out, flattens=True)


def evaluated_steps(history: list[dict]) -> set[object]:
    return {entry.get("step") for entry in history if any(key.startswith("eval_") for key in entry)}


def read_tables(
    paths: Sequence[Path], tables: Tables, evaluated: set[object], left_out: Counter[str]
) -> tuple[Iterator[Part], set[str]]:
    """The parts of the tables that came from training, and the columns whose every cell fits float32."""
    everything = list(_batches(tables))
    batches, size = _training_batches([batch for batch in everything if batch.step not in evaluated])
    if not batches:
        raise ValueError(f"{paths[0].parent} has no table of completions from training, only from evaluation.")
    left_out["tables from evaluation"] = len(everything) - len(batches)
    return _parts(tables, batches, size), set.intersection(*(set(batch.single_precision) for batch in batches))


def _parts(tables: Tables, batches: list[_Batch], size: int) -> Iterator[Part]:
    whole = {batch.number: _whole(batch, size) for batch in batches}
    for number, (_, rows) in enumerate(tables()):
        for index, (place, row) in enumerate(rows if number in whole else ()):
            # A prompt that is drawn twice gives two groups.
            group = index // size if whole[number] else repr(row["prompt"])
            columns = {name: cell for name, cell in row.items() if name not in _OWN_COLUMNS}
            scores = {name: [cell] for name, cell in columns.items()}
            text = [row["completion"]] if "completion" in row else None
            yield Part(place, number, group, 1, scores, row["prompt"], text, columns=columns)


def _steps(paths: Sequence[Path]) -> Iterator[tuple[object, Rows]]:
    for path in paths:
        yield from groupby(read_rows(path), lambda each: each[1].get("step"))


def _batches(tables: Tables) -> Iterator[_Batch]:
    previous = None
    for number, (step, rows) in enumerate(tables()):
        content, runs, single = hashlib.sha256(), set(), dict[str, bool]()
        for _, run in groupby(rows, _prompt):
            length = 0
            for _, row in run:
                length += 1
                content.update(
                    ascii([cell for name, cell in row.items() if name not in ("step", "advantage")]).encode()
                )
                single |= {name: single.get(name, True) and _from_float32(cell) for name, cell in row.items()}
            runs.add(length)
        if content.digest() != previous:  # Otherwise one batch served several steps.
            yield _Batch(number, step, runs, [name for name in single if single[name]])
        previous = content.digest()


def _prompt(placed: tuple[str, Row]) -> object:
    place, row = placed
    if "prompt" not in row:
        raise ValueError(f"{place} has no column 'prompt', so it is not in a table of TRL's logged completions.")
    return row["prompt"]


def _training_batches(batches: list[_Batch]) -> tuple[list[_Batch], int]:
    """Drop the tables of evaluation that are known by their group size, and give that of the rest."""
    if not batches:
        return [], 0
    size = Counter(min(batch.runs) for batch in batches).most_common(1)[0][0]
    regular = [batch for batch in batches if _whole(batch, size)]
    # TRL's own groups are all of one size. Among uneven ones, another size is no sign of evaluation.
    uneven = any(run % min(batch.runs) for batch in batches for run in batch.runs)
    return regular if len(regular) > len(batches) / 2 and not uneven else batches, size


def _whole(batch: _Batch, size: int) -> bool:
    return size > 1 and all(run % size == 0 for run in batch.runs)


def _from_float32(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and (math.isnan(cell) or array("f", [cell])[0] == cell))
