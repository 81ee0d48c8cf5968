"""Check a recipe against the checkpoint that it resumes from, before the model loads or any file is moved."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from peft import PeftConfig
from trl import get_peft_config

from ...runs.checkpoints import read_state
from ...runs.files import RESULTS_FILE, RUN_FILE, Json, checkpoints_in, read_record
from ...trainer.for_recipes import check_changes
from ..build.files import beside
from ..build.recipe import Recipe
from .stored_settings import changes, effective

DEFAULTS = "recipe_defaults"  # In a checkpoint's state, since it may be moved without its run file.


def resumed_run(settings: Mapping[str, Any]) -> Json | None:
    """What is known of the run that `settings` would continue, if there is one."""
    request, folder = settings.get("resume_from_checkpoint"), Path(settings["output_dir"]).expanduser()
    if request is True:
        found = next(iter(checkpoints_in(folder)), folder / RESULTS_FILE)
    else:
        found = Path(request or "").expanduser()
    if not request or not found.exists():
        return None
    if record := read_record(found.resolve().parent / RUN_FILE, "settings"):
        return record
    with suppress(ValueError):  # A damaged checkpoint has an error of its own.
        return {"defaults": (read_state(found) or {}).get(DEFAULTS, {})}
    return None


def check_resume(recipe: Recipe, checkpoint: Path, settings: Mapping[str, Any]) -> None:
    """`settings` are the recipe's, as a run file holds them."""
    earlier = read_record(checkpoint.resolve().parent / RUN_FILE, "settings", "recipe_folder")
    changed = changes(effective(earlier), settings) if earlier else {}
    if earlier and "model_name_or_path" in changed:
        old = Path(beside(Path(earlier["recipe_folder"]), earlier["settings"]["model_name_or_path"]))
        new = Path(beside(recipe.base, settings["model_name_or_path"]))
        moved = new.is_dir() and not old.exists() and old.name == new.name
        if moved or old.resolve() == new.resolve():
            del changed["model_name_or_path"]
    adapter = PeftConfig.from_pretrained(str(recipe.adapter)) if recipe.adapter else get_peft_config(recipe.model)
    check_changes(checkpoint, recipe.args, adapter, changed)
