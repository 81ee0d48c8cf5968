"""The reward log of a run folder: JSON lines, one self-contained line per group of completions."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from .files import check_version, versioned

FILE_NAME = "reward_log.jsonl"


def read_groups(source: str | Path) -> Iterator[dict[str, Any]]:
    """Yield the groups logged in a run folder or a log file. A last line cut off by a kill is skipped."""
    path = Path(source) / FILE_NAME if Path(source).is_dir() else Path(source)
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.strip() and (group := _parse(line, path, number)) is not None:
                yield group


def turn_sizes(group: dict[str, Any], name: str) -> list[float]:
    """What a reward's share is made of in a group with `turns`: each completion's sum of absolute contributions."""
    return [sum(map(abs, turns)) for turns in group["turns"]["contributions"][name]]


def append_groups(folder: str | Path, groups: Iterable[dict[str, Any]], name: str = FILE_NAME) -> None:
    lines = (json.dumps(versioned(group), default=str) + "\n" for group in groups)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with (Path(folder) / name).open("ab") as file:
        file.write("".join(lines).encode())


def rewind(folder: str | Path, step: int, name: str = FILE_NAME) -> Path | None:
    """Make the log end at `step`, where training is about to go on from.

    Later lines belong to a run that is being replaced. They move to a numbered file beside the log, which is returned.
    """
    path = Path(folder) / name
    if not path.is_file():
        return None
    with path.open("r+b") as file:
        end = 0
        for number, line in enumerate(file if step else (), start=1):
            if line.strip() and not (line.endswith(b"\n") and _logged_by(line, path, number, step)):
                break
            end += len(line)
        file.seek(end)
        rest = file.read()
        if not rest:
            return None
        number = 1
        while (aside := path.with_name(f"{name}.replaced-{number}")).exists():
            number += 1
        aside.write_bytes(rest)
        os.truncate(path, end)
    return aside


def _logged_by(line: bytes, path: Path, number: int, step: int) -> bool:
    group = _parse(line, path, number)
    return group is not None and group["step"] <= step


def _loads(line: bytes) -> Any:
    try:
        return from_json(line)  # More than twice as quick, but it refuses the lone surrogates that `json` writes.
    except ValueError:
        return json.loads(line)


def _parse(line: bytes, path: Path, number: int) -> dict[str, Any] | None:
    try:
        group = _loads(line)
    except ValueError as error:
        if not line.endswith(b"\n"):
            return None
        raise ValueError(f"{path}, line {number}, is not JSON: {error}.") from error
    check_version(group, f"{path}, line {number},", "a reward log")
    return group
