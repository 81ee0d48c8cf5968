"""Prepare a run's folder so that nothing in it is overwritten."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ...runs import reward_log
from ...runs.files import REPORT_FILE, RESULTS_FILE, RUN_FILE, TRAINER_STATE_FILE, WARNINGS_FILE, checkpoints_in
from .processes import on_main_process

# What the end of a run writes, and what it writes as it goes. Anything else in the folder is the user's.
_FINAL = (
    RESULTS_FILE,
    REPORT_FILE,
    "held_out_after.jsonl",
    TRAINER_STATE_FILE,
    "training_args.bin",
    "*.safetensors",
    "*.safetensors.index.json",
    "pytorch_model*",
    "config.json",
    "*_config.json",
    "tokenizer*.json",
    "tokenizer.model",
    "chat_template.*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "ref",
)
_SO_FAR = (RUN_FILE, reward_log.FILE_NAME, WARNINGS_FILE, "held_out_before.jsonl", "held_out_warm_start.jsonl")
_RUNNING = (*_SO_FAR, "reward_log.*", "README.md", "checkpoint-*", "completions", "runs", "_snapshots")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder`, and keep other runs out of it. The system drops the lock if the process is killed."""
    with ExitStack() as held:

        def lock() -> None:
            if folder.exists() and not folder.is_dir():
                raise ValueError(f"output_dir {folder} is a file.")
            folder.mkdir(parents=True, exist_ok=True)
            try:
                # A lock made of a marker file would outlive a killed run.
                held.enter_context(FileLock(folder / ".lock", blocking=False, fallback_to_soft=False))
            except Timeout:
                raise ValueError(f"Another run is writing to {folder}. Choose another output_dir.") from None
            except OSError:
                pass  # Some network file systems have no locks.

        on_main_process(lock)
        yield


def make_room(folder: Path, checkpoint: Path | None, model: Path) -> Path | None:
    """Move what this run would overwrite to `folder/previous/N`, and return that place if anything moved."""
    resumes_here = checkpoint is not None and checkpoint.resolve().parent == folder.resolve()
    if checkpoint and resumes_here:
        steps = checkpoints_in(folder)
        later = [path for path, step in steps.items() if step > steps.get(folder / checkpoint.name, -1)]
        moving = _matching(folder, _FINAL) + later
    else:
        moving = _matching(folder, _FINAL + _RUNNING)
        if moving and not (folder / RUN_FILE).is_file():
            raise ValueError(
                f"output_dir {folder} holds {moving[0].name}, which no recipe wrote and this run would overwrite. "
                "Choose another output_dir."
            )
    if not moving or moving == [folder / RUN_FILE]:
        return None
    if model.resolve() == folder.resolve() or any(model.resolve().is_relative_to(path.resolve()) for path in moving):
        raise ValueError(f"The model to train, {model}, is in output_dir. Choose another output_dir.")

    place = next(path for number in count(1) if not (path := folder / "previous" / str(number)).exists())
    place.mkdir(parents=True)
    if resumes_here:
        for path in _matching(folder, _SO_FAR):
            shutil.copy2(path, place)
    # The run file marks the folder as ours, so it goes last.
    for path in sorted(moving, key=lambda path: path.name == RUN_FILE):
        path.rename(place / path.name)
    return place


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})
