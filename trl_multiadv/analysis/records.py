"""The JSON files in run and comparison folders: written whole or not at all, and read with their version checked."""

import json
import os
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
RUN_FILE = "run.json"
RESULTS_FILE = "results.json"
COMPARISON_FILE = "comparison.json"
REPORT_FILE = "report.html"


def write_record(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    content = {"format_version": FORMAT_VERSION, **content}
    text = json.dumps(content, indent=2, allow_nan=False)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return content


def read_record(path: Path, *required: str) -> dict[str, Any] | None:
    """The file's content, which must hold the `required` keys, or None if there is no such file."""
    return parse_record(path.read_bytes(), path, *required) if path.is_file() else None


def parse_record(text: bytes, path: Path, *required: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{path} has no format_version, so trl-multiadv did not write it.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade trl-multiadv."
        )
    if missing := [key for key in required if key not in content]:
        raise ValueError(f"{path} is damaged: it has no {missing[0]!r}.")
    return content
