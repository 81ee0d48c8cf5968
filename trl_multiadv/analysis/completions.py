"""Held-out completions with their rewards and rows: JSON lines, one for each prompt and way of decoding."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..credentials import masked, without_credentials
from .records import FORMAT_VERSION, parse_record

if TYPE_CHECKING:
    from ..trainer.held_out import Scored


def completions_file(folder: Path, when: str) -> Path:
    return folder / f"held_out_{when}.jsonl"


def write_completions(path: Path, rows: Iterable[Mapping[str, object]], scores: Mapping[str, "Scored"]) -> None:
    """`scores` holds what each way of decoding gave for `rows`. The file is written whole or not at all."""
    draft = path.with_name(f".{path.name}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            for index, row in enumerate(rows):
                for decoding, scored in scores.items():
                    line = {
                        "format_version": FORMAT_VERSION,
                        "index": index,
                        "decoding": decoding,
                        "row": _plain(without_credentials(row)),
                        "completions": _plain(scored.completions[index]),
                        "rewards": dict(zip(scored.names, _plain(scored.rewards[index].T.tolist()), strict=True)),
                        "lengths": scored.lengths[index].tolist(),
                        "truncated": scored.truncated[index].tolist(),
                    }
                    file.write(json.dumps(line) + "\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_completions(path: Path) -> Iterator[dict[str, Any]]:
    """The file's lines, or none if there is no such file."""
    if path.is_file():
        with path.open("rb") as file:
            yield from (parse_record(line, path, "row", "completions", "rewards") for line in file if line.strip())


def _plain(value: object) -> Any:
    """Strict JSON: text masked, null for NaN, and only the type's name for bytes or an image."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return masked(value)
    if value is None or isinstance(value, int):
        return value
    return f"({type(value).__name__})" if isinstance(value, bytes) or hasattr(value, "tobytes") else str(value)
