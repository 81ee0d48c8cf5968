"""What a run's files share: their names, writing them whole or not at all, and checking their version."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
RUN_FILE = "run.json"
RESULTS_FILE = "results.json"
COMPARISON_FILE = "comparison.json"
FRONTIER_FILE = "frontier.json"
WARNINGS_FILE = "warnings.json"
BASE_FILE = "multiadv_base_config.json"
LOOP_FILE = "multiadv_async_state.jsonl"
REPORT_FILE = "report.html"
TRAINER_STATE_FILE = "trainer_state.json"

Json = dict[str, Any]


def versioned(content: Mapping[str, object]) -> Json:
    return {"format_version": FORMAT_VERSION, **content}


def check_version(content: object, where: object, kind: str = "a file of trl-multiadv") -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{where} has no format_version, so this is not {kind}.")
    if version > FORMAT_VERSION:
        raise ValueError(f"{where} has format version {version}, newer than {FORMAT_VERSION}. Upgrade trl-multiadv.")


def write_whole(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_record(path: Path, content: Mapping[str, object]) -> Json:
    write_whole(path, [json.dumps(record := versioned(content), indent=2, allow_nan=False)])
    return record


def read_record(path: Path, *required: str) -> Json | None:
    """The file's content, which must hold the `required` keys, or None if there is no such file."""
    return parse_record(path.read_bytes(), path, *required) if path.is_file() else None


def parse_record(text: bytes, path: Path, *required: str) -> Json:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    check_version(content, path)
    if missing := [key for key in required if key not in content]:
        raise ValueError(f"{path} is damaged: it has no {missing[0]!r}.")
    return content


def checkpoints_in(folder: Path) -> dict[Path, int]:
    """Each checkpoint's step, the latest first."""
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*")}
    return dict(sorted(((path, int(n)) for path, n in steps.items() if n.isdecimal()), key=lambda each: -each[1]))


def trainer_state(folder: Path) -> Json:
    return json.loads((folder / TRAINER_STATE_FILE).read_bytes())


def latest_trainer_state(folder: Path) -> Json:
    """That of a run's end or of its last checkpoint, or an empty one."""
    for place in [folder, *checkpoints_in(folder)]:
        with suppress(FileNotFoundError, ValueError):  # A run that is still going may be saving it, or deleting it.
            return trainer_state(place)
    return {}
