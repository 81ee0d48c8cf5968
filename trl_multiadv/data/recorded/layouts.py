"""Tell which layout a path holds, and open its reader."""

from pathlib import Path

from ...runs import reward_log
from .from_lists import read_lists
from .from_log import read_log
from .from_swift import is_swift, read_swift
from .from_trl import read_trl
from .from_verifiers import is_results, is_traces, read_results, read_traces
from .from_verl import read_verl
from .parts import Reader
from .rows import LIST_COLUMNS, find_column, kind_of, read_rows, step_of

# In a folder, the first that matches anything is taken. A hub repository keeps its shards in `data`.
_PATTERNS = (
    "completions/*.parquet",
    "completions.jsonl",
    *(  # prime-rl's batches for training, from the folder of a run, of its rollouts, or of one step.
        folder + file
        for folder in ("rollouts/step_*/", "step_*/", "")
        for file in ("train/effective/traces.jsonl", "train_rollouts.jsonl")
    ),
    *("[0-9]*.jsonl*", "*.parquet", "data/*.parquet", "*.jsonl", "*.jsonl.gz"),
)


def find_files(path: Path, with_text: bool = False) -> list[Path]:
    """`with_text` passes over a reward log without text, if TRL's tables lie beside it."""
    if not path.exists():
        raise ValueError(f"There is no file or folder at {path}.")
    if not path.is_dir():
        return [path]
    if (log := path / reward_log.FILE_NAME).is_file():
        lacks_text = with_text and "completions" not in next(reward_log.read_groups(log), {})
        if not (lacks_text and any(path.glob(_PATTERNS[0]))):
            return [log]
    for pattern in _PATTERNS:
        if files := [file for file in path.glob(pattern) if not file.name.startswith((".", "held_out_"))]:
            return sorted(files, key=step_of)
    runs = sorted(str(log.parent) for log in path.glob(f"*/{reward_log.FILE_NAME}"))
    remedy = f"Name one run, such as {runs[0]}." if runs else "Train with log_rewards, or log_completions in TRL."
    raise ValueError(
        f"{path} has neither {reward_log.FILE_NAME} nor completions/*.parquet, STEP.jsonl or *.parquet. {remedy}"
    )


def open_reader(files: list[Path]) -> Reader:
    if files[0].name.startswith(reward_log.FILE_NAME):
        return read_log(files[0])
    first = next((row for file in files for _, row in read_rows(file)), None)
    if first is None:
        raise ValueError(f"{files[0]} has no rows.")
    if "format_version" in first:
        if len(files) > 1:
            raise ValueError(f"{files[0]} is a reward log among {len(files)} files. Name the one to read.")
        return read_log(files[0])
    if is_swift(first):
        return read_swift(files, first)
    if is_traces(first):
        return read_traces(files)
    if is_results(first):
        return read_results(files)
    if find_column(first, LIST_COLUMNS):
        return read_lists(files, first)
    return read_trl(files) if kind_of(files[0]) == ".parquet" and "prompt" in first else read_verl(files)
