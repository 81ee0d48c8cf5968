"""Tell what kind of record a path holds, and read it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trl_multiadv.analysis.replay.from_csv import read_csv
from trl_multiadv.analysis.replay.from_dump import read_rewards
from trl_multiadv.analysis.replay.recorded import Recorded
from trl_multiadv.data.recorded.layouts import find_files, open_reader
from trl_multiadv.data.recorded.rows import kind_of
from trl_multiadv.runs import reward_log


def read_source(path: Path, rewards: Sequence[str] | None = None) -> Recorded:
    """Read a dump of rollouts or a CSV file. `rewards` chooses among the columns."""
    recorded = _read(path.expanduser().absolute() if path.is_dir() else path, rewards)
    if np.isinf(recorded.values).any():
        row, column = np.argwhere(np.isinf(recorded.values))[0]
        raise ValueError(f"{path}: reward {recorded.names[column]!r} is infinite for completion {row + 1}.")
    if np.isnan(recorded.values).all():
        raise ValueError(f"{path}: every reward is missing.")
    return recorded


def _read(path: Path, rewards: Sequence[str] | None) -> Recorded:
    files = find_files(path)
    if kind_of(files[0]) in (".jsonl", ".ndjson", ".json", ".parquet") or files[0].name.startswith(
        reward_log.FILE_NAME
    ):
        return read_rewards(open_reader(files), rewards)
    return read_csv(path, rewards)
