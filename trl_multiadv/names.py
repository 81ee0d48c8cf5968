"""Turn the names that users type into objects, or into an error that suggests the nearest one."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module, reload, util
from pathlib import Path
from types import ModuleType
from typing import Any

_MOST_CHOICES_LISTED = 20
# The text of each file, and of each module, when it was last run.
_sources: dict[str, bytes] = {}
_modules: dict[str, bytes] = {}


def suggest(name: object, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest valid name, and all of them when they are few."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    parts = [f"Did you mean {by_lower_case[nearest[0]]!r}?"] if nearest else []
    if 0 < len(by_lower_case) <= _MOST_CHOICES_LISTED:
        parts.append(f"Choose from: {', '.join(by_lower_case.values())}.")
    return " ".join(parts)


def import_callable(reference: str, base: Path | None = None) -> Callable[..., Any]:
    """Load `package.module:function` or `file.py:function`. A relative file is sought here, then in `base`."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise ValueError(f"{reference!r} must read 'package.module:function' or 'file.py:function'.")
    try:
        module = _import_file(source, base) if source.endswith(".py") else _import_module(source)
    except (ImportError, SyntaxError) as error:
        raise ValueError(f"Cannot import {reference!r}: {error}") from error
    found = getattr(module, name, None)
    if not callable(found):
        functions = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ValueError(f"{source} has no function {name!r}. {suggest(name, functions)}".strip())
    return found


@contextmanager
def fresh_imports() -> Iterator[None]:
    """Files are run anew within the block, and again after it."""
    _sources.clear()
    try:
        yield
    finally:
        _sources.clear()


def _import_module(name: str) -> ModuleType:
    """A module that was edited since we last imported it, as in a notebook, is loaded again."""
    module = import_module(name)
    if (file := getattr(module, "__file__", None)) and file.endswith(".py"):
        text = Path(file).read_bytes()
        if _modules.setdefault(name, text) != text:
            module, _modules[name] = reload(module), text
    return module


def _import_file(source: str, base: Path | None) -> ModuleType:
    places = [Path(source).expanduser(), *([base / source] if base else [])]
    path = next((place.resolve() for place in places if place.is_file()), None)
    if path is None:
        raise ImportError(f"no file at {' or '.join(str(place.absolute()) for place in places)}")
    # Two rewards from one file must share its module-level state, and two files with one name must not.
    key, text = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}", path.read_bytes()
    if key not in sys.modules or _sources.get(key) != text:
        spec = util.spec_from_file_location(key, path)
        assert spec
        sys.modules[key] = util.module_from_spec(spec)
        try:
            # Python's cache of compiled files misses an edit of the same size within the same second.
            exec(compile(text, path, "exec"), vars(sys.modules[key]))
        except BaseException:
            del sys.modules[key]
            raise
        _sources[key] = text
    return sys.modules[key]
