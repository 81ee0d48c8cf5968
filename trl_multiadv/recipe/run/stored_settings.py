"""A run's settings as its files hold them, and what they lack to score the run again."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...credentials import Place, without_credentials
from ...runs.own_options import is_sealed, sealed, with_own_options
from ..build.files import read_recipe
from ..keys import is_default
from .digests import changed_files, digests

# These change where a run is kept or how it is shown, and not its outcome.
_INCIDENTAL = {"output_dir", "resume_from_checkpoint", "disable_tqdm", "log_level", "report_to", "run_name"}
_INCIDENTAL |= {"logging_steps", "save_steps", "save_total_limit", "check_rewards"}
_PROMPTS = (
    "dataset_name",
    "eval_dataset_name",
    "mixture",
    "task_kwargs",
    "prompt_template",
    "system_prompt",
    "chat_template_kwargs",
    "generation_kwargs",
)
_REMEDY = "Give the recipe with --config."


def recordable(settings: Mapping[str, Any], withheld: list[Place] | None = None) -> dict[str, Any]:
    """Settings as JSON data, without credentials. `withheld` gains the place of all that cannot be read back."""
    return with_own_options(_as_data(settings, withheld), sealed)


def unsealed(settings: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """Stored settings with the options of the user's own code, as far as a recipe in `base` still has the same."""
    known: dict[str, object] = {}
    for path in base.glob("*.y*ml"):
        with suppress(ValueError, OSError):
            with_own_options(read_recipe(path)[0], lambda value: known.setdefault(sealed(value), value))
    return with_own_options(settings, lambda value: known.get(value, value) if is_sealed(value) else value)


def _as_data(settings: Mapping[str, Any], withheld: list[Place] | None = None) -> dict[str, Any]:
    lost: list[Place] = [] if withheld is None else withheld

    def plain(value: object, place: Place) -> object:
        if isinstance(value, Mapping):
            lost.extend([place] if any(not isinstance(key, str) for key in value) else [])
            return {str(key): plain(item, (*place, str(key))) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, (*place, index)) for index, item in enumerate(value)]
        if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        lost.append(place)
        # An object's own text, such as that of a client, may show its key.
        return str(value) if isinstance(value, float) else getattr(value, "__qualname__", type(value).__qualname__)

    return without_credentials({key: plain(value, (key,)) for key, value in settings.items()}, lost)


def run_record(settings: Mapping[str, Any], base: Path, defaults: Mapping[str, Any] = {}) -> dict[str, Any]:
    """The start of a run file."""
    withheld: list[Place] = []
    stored = recordable(settings, withheld)
    variables = [("env", str(name)) for name in settings.get("env") or {}]
    return {
        "settings": stored,
        "defaults": dict(defaults),
        "withheld": [place for place in withheld if place[0] != "env"] + variables,
        "files": digests(_as_data(settings), base),
        "recipe_folder": str(base),
        "before": None,
    }


def effective(record: Mapping[str, Any]) -> dict[str, Any]:
    """A run file's settings, with what was chosen for those that they leave open."""
    return {**record.get("defaults", {}), **record["settings"]}


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """The recorded settings that differ, each described."""
    old = recordable(old)  # An older release may have stored a credential.

    def shown(settings: Mapping[str, Any], key: str) -> str:
        return repr(settings[key]) if key in settings else "unset"

    same = [key for key in old.keys() & new.keys() if old[key] == new[key]]
    same += [key for key in old.keys() ^ new.keys() if is_default(key, {**old, **new}[key])]
    keys = [key for key in {**old, **new} if key not in _INCIDENTAL and key not in same]
    if not (old.get("use_vllm") or new.get("use_vllm")):
        keys = [key for key in keys if not key.startswith("vllm_")]
    return {key: f"{key} was {shown(old, key)} and is now {shown(new, key)}" for key in keys}


def check_complete(record: Mapping[str, Any], replaced: Mapping[str, Any]) -> list[str]:
    """Refuse a run file that lacks part of the rewards or prompts, and return warnings about what may matter too."""
    settings, base = record["settings"], Path(record["recipe_folder"])
    withheld = [place for place in record.get("withheld", []) if place[0] not in replaced]
    entries = [each if isinstance(each, Mapping) else {} for each in settings.get("rewards") or []]
    if "rewards" not in replaced:
        withheld += [("rewards", at, key) for at, each in enumerate(entries) for key in each if is_sealed(each[key])]
    for key, *rest in withheld:
        if key in _PROMPTS or (key == "rewards" and not {"schedule", "noise"} & set(rest[1:2])):
            what = f"{rest[1]!r} of reward {rest[0] + 1}" if key == "rewards" and rest[1:] else f"all of {key!r}"
            raise ValueError(f"The run did not store {what}: it may hold a credential, or is not JSON data. {_REMEDY}")

    unset = [place[1] for place in withheld if place[0] == "env" and place[1] not in os.environ]
    notes = [
        f"The run set the variable {name}, whose value is not stored. Set it if a reward reads it." for name in unset
    ]
    now = digests({key: value for key, value in settings.items() if key not in replaced}, base)
    notes += [f"{name} has changed since the run." for name in changed_files(record.get("files", {}), now)]
    return notes
