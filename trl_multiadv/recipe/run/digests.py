"""Notice that a file which a recipe names has changed."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...data.files import file_kind
from ...data.recorded.layouts import find_files
from ...runs.files import read_record
from ..build.files import beside


def digests(settings: Mapping[str, Any], base: Path) -> dict[str, str]:
    """The SHA-256 of the data, and of each file that the rewards, the estimator, the tools and the environment name."""
    return {name: _digest(files) for name, files in _files(settings, base) if files}


def changed_files(earlier: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name, digest in earlier.items() if now.get(name, digest) != digest]


def refuse_changed_files(run_files: Iterable[Path], now: Mapping[str, str]) -> None:
    """For runs that are compared or blended with those that `now` describes."""
    for path in run_files:
        if changed := changed_files((read_record(path) or {}).get("files", {}), now):
            raise ValueError(
                f"{changed[0]} has changed since the run in {path.parent}, so new runs would not match that one. "
                "Restore it, or choose another output_dir."
            )


def _files(settings: Mapping[str, Any], base: Path) -> Iterator[tuple[str, list[Path]]]:
    parts = [part for part in (settings, *(settings.get("mixture") or {}).values()) if isinstance(part, Mapping)]
    for name in (part.get(key) for part in parts for key in ("dataset_name", "eval_dataset_name")):
        if isinstance(name, str) and (path := Path(beside(base, name))).exists():
            inside = (each for each in path.rglob("*") if file_kind(each) or each.match("data-*.arrow"))
            yield name, sorted(filter(Path.is_file, inside)) if path.is_dir() else [path]
    if (name := (settings.get("warm_start") or {}).get("demonstrations")) and (
        path := Path(beside(base, name))
    ).is_file():
        yield name, [path]
    if (name := settings.get("recorded_rollouts")) and (path := Path(beside(base, name))).exists():
        yield name, find_files(path, with_text=True)

    entries = [entry.values() if isinstance(entry, Mapping) else [entry] for entry in settings.get("rewards") or []]
    partner = settings.get("conversation")
    entries += [[partner.get("user") if isinstance(partner, Mapping) else partner]]
    entries += [settings.get("tools") or [], [settings.get("environment"), settings.get("estimator")]]
    for name in (value for entry in entries for value in entry if isinstance(value, str)):
        code = re.fullmatch(r"(.+):\w+", name)
        with suppress(OSError, ImportError, ValueError):  # Most options name no file.
            if (path := Path(beside(base, source := code[1] if code else name))).is_file():
                yield source, [path]
            elif code and (spec := find_spec(source)) and spec.has_location:
                yield source, [Path(str(spec.origin))]


def _digest(files: list[Path]) -> str:
    found = []
    for path in files:
        with path.open("rb") as file:
            found.append(hashlib.file_digest(file, "sha256").hexdigest())
    return found[0] if len(found) == 1 else hashlib.sha256("".join(found).encode()).hexdigest()
