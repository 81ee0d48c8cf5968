"""Read rewards from a CSV file with a `group` column and one column per reward."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trl_multiadv.analysis.replay.recorded import Recorded, find_names
from trl_multiadv.data.delimited import name_key, read_delimited
from trl_multiadv.data.numbers import holds_numbers, parse_numbers
from trl_multiadv.data.recorded.rows import COMPLETION_COLUMNS, may_be_reward
from trl_multiadv.names import suggest

_BATCH_KEYS = ("step", "global_step", "batch")
_NOT_REWARDS = ("prompt", "completion", "advantage", "advantages", "id", "index", "epoch", "seed", "generation")
_TOTALS = ("total", "totals", "grand_total", "sum", "mean", "average")


def read_csv(path: Path, rewards: Sequence[str] | None) -> Recorded:
    cells = read_delimited(path, ("group", "prompt", "step"))
    by_key = {name_key(name): name for name in cells.columns}
    group = by_key.get("group", by_key.get("prompt"))
    if group is None:
        hint = suggest("group", cells.columns)
        raise ValueError(f"{path} has no column 'group', which says which rows answer the same prompt. {hint}".strip())
    labels = [by_key[key] for key in _BATCH_KEYS if key in by_key]

    def where(row: int) -> str:
        return f"{path}, line {cells.lines[row]}"

    def codes(name: str) -> np.ndarray:
        column = pc.utf8_trim_whitespace(cells.columns[name])
        if (row := pc.index(column, "").as_py()) >= 0:
            raise ValueError(f"{where(row)}: column {name!r} is empty. Every row needs it; remove any row of notes.")
        return column.dictionary_encode().indices.to_numpy().astype(np.int64)

    batches = np.zeros(len(cells.lines), np.int64)
    for label in labels:
        batches = _pair(batches, codes(label))
    groups = _pair(batches, codes(group))
    if name_key(last := cells.columns[group][-1].as_py()) in _TOTALS and (groups == groups[-1]).sum() == 1:
        raise ValueError(f"{where(-1)}: {last!r} looks like a row of totals, not a completion. Remove it.")

    others = [name for name in cells.columns if name not in (group, *labels)]
    if rewards:
        names, notes = find_names(rewards, others, "--rewards"), []
    else:
        names = [name for name in others if not _is_label(name) and holds_numbers(cells.columns[name])]
        if by_key.keys() & set(COMPLETION_COLUMNS):  # A dump, in which a trainer chose the columns.
            names = list(filter(may_be_reward, names))
        notes = [f"Column {name!r} is not read as a reward; --rewards chooses." for name in others if name not in names]
    if not names:
        raise ValueError(f"{path} has no column of rewards. Its columns are: {', '.join(cells.columns)}.")
    values = parse_numbers({name: cells.columns[name] for name in names}, cells.delimiter, where)

    order = np.lexsort((groups, batches))
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sizes = np.diff(starts, append=len(order))
    return Recorded(names, values[order], sizes, np.bincount(batches[order[starts]]), notes=notes)


def _is_label(name: str) -> bool:
    return name_key(name) in _NOT_REWARDS or name_key(name).endswith(("_id", "_index", "_idx"))


def _pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the distinct pairs in order of appearance."""
    return pa.array(first * (second.max() + 1) + second).dictionary_encode().indices.to_numpy().astype(np.int64)
