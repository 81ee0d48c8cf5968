"""Our files in a checkpoint, and how to tell a complete checkpoint from one whose save was cut short."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import torch
from transformers import TrainingArguments

from .files import check_version, checkpoints_in, trainer_state, versioned, write_whole

STATE_FILE = "multiadv_state.json"
TENSOR_FILE = "multiadv_{}.pt"

logger = logging.getLogger(__name__)


def write_state(checkpoint: Path, state: dict[str, Any]) -> None:
    write_whole(checkpoint / STATE_FILE, [json.dumps(versioned(state), indent=2, default=repr)])


def read_state(checkpoint: Path) -> dict[str, Any] | None:
    """Our state, or None for a checkpoint of stock TRL."""
    if not (checkpoint / STATE_FILE).is_file():
        return None
    check_version(state := json.loads((checkpoint / STATE_FILE).read_bytes()), checkpoint / STATE_FILE)
    return state


def write_tensors(checkpoint: Path, part: str, state: object) -> None:
    torch.save(state, checkpoint / TENSOR_FILE.format(part))


def read_tensors(checkpoint: Path, part: str) -> Any:
    """Empty if the run had no such part."""
    path = checkpoint / TENSOR_FILE.format(part)
    return torch.load(path, map_location="cpu", weights_only=True) if path.is_file() else {}


def write_weights(path: Path, weights: dict[str, torch.Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(path.parent):
        torch.save(versioned({"weights": weights}), draft := path.with_suffix(".partial"))
        draft.replace(path)


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """The tensors stay on disk until they are read."""
    check_version(content := torch.load(path, map_location="cpu", mmap=True, weights_only=True), path)
    return content["weights"]


def file_sizes(checkpoint: Path) -> dict[str, int]:
    """The sizes of the files that hold tensors. Text files may be edited without harm."""
    files = [
        path for path in checkpoint.rglob("*") if path.suffix in (".bin", ".distcp", ".pt", ".pth", ".safetensors")
    ]
    return {path.relative_to(checkpoint).as_posix(): path.stat().st_size for path in sorted(files)}


def defect(checkpoint: Path) -> str | None:
    """Why a checkpoint cannot be resumed from, or None. The trainer's state is written after every rank's files."""
    if not checkpoint.is_dir():
        return "there is no such folder"
    try:
        trainer_state(checkpoint)
        state = read_state(checkpoint) or {}
    except (FileNotFoundError, json.JSONDecodeError):
        return "its save did not finish"
    found = file_sizes(checkpoint)
    saved: dict[str, int] = state.get("files", {})
    damaged = [name for name, size in saved.items() if found.get(name) != size]
    return f"{damaged[0]} is missing or cut short" if damaged else None


def check_steps_left(checkpoint: Path, args: TrainingArguments, finished: bool = False) -> None:
    """Refuse a resume that would train nothing, unless it only completes a run that was stopped at its last step."""
    state = trainer_state(checkpoint)
    step = state["global_step"]
    limit = "max_steps" if args.max_steps > 0 else "num_train_epochs"
    reached, end = step if args.max_steps > 0 else state["epoch"] or 0, getattr(args, limit)
    ensuring = (read_state(checkpoint) or {}).get("ensure", {}).get("legs") and getattr(args, "ensure_targets", False)
    if reached < end - 1e-9 or (ensuring and not finished):
        return
    same_last_step = step == state["max_steps"] and reached * (step - 1) / step < end - 1e-9
    if finished or not same_last_step:
        raise ValueError(
            f"{checkpoint} is at step {step}, so with {limit}={end:g} no step is left. Raise {limit} to train on, or "
            "give the checkpoint as the model to start a new run from its weights."
        )


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Name a full disk as such. Each library has its own exception for it, and torch's does not give the cause."""
    try:
        yield
    except Exception as error:
        said = re.search(r"No space left on device|Dis[ck] quota exceeded", str(error))
        if cause := said[0] if said else _why_unwritable(folder if folder.is_dir() else folder.parent):
            remedy = "Make room and resume: the earlier checkpoints are intact."
            raise OSError(f"Cannot save {folder}: {cause}. {remedy}") from error
        raise


def _why_unwritable(folder: Path) -> str | None:
    try:
        with TemporaryFile(dir=folder) as file:
            file.write(os.urandom(2**20))  # Zeros would fit on a full disk that compresses.
    except OSError as error:
        return error.strerror
    return None


def last_complete_checkpoint(output_dir: str | Path) -> str | None:
    for folder in checkpoints_in(Path(output_dir)):
        if (reason := defect(folder)) is None:
            return str(folder)
        logger.warning("Passing over %s: %s.", folder, reason)
    return None
