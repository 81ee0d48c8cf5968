"""Check a recipe against the checkpoint that it resumes from, before the model loads or any file is moved."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from peft import PeftConfig
from trl import get_peft_config

from ...runs.files import RUN_FILE, read_record
from ...trainer.resume.changes import check_changes
from ..build.files import beside
from ..build.recipe import Recipe
from .stored_settings import changes


def check_resume(recipe: Recipe, checkpoint: Path, settings: Mapping[str, Any]) -> None:
    """`settings` are the recipe's, as a run file holds them."""
    earlier = read_record(checkpoint.resolve().parent / RUN_FILE, "settings", "recipe_folder")
    changed = changes(earlier["settings"], settings) if earlier else {}
    if earlier and "model_name_or_path" in changed:
        old = Path(beside(Path(earlier["recipe_folder"]), earlier["settings"]["model_name_or_path"]))
        new = Path(beside(recipe.base, settings["model_name_or_path"]))
        moved = new.is_dir() and not old.exists() and old.name == new.name
        if moved or old.resolve() == new.resolve():
            del changed["model_name_or_path"]
    adapter = PeftConfig.from_pretrained(str(recipe.adapter)) if recipe.adapter else get_peft_config(recipe.model)
    check_changes(checkpoint, recipe.args, adapter, changed)
