"""Score a model on a recipe's held-out prompts."""

import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from datasets import Dataset
from peft import PeftModel
from trl import get_quantization_config
from trl.trainer.utils import create_model_from_path

from ..analysis.evaluation import summarise
from ..analysis.records import FORMAT_VERSION, RUN_FILE, read_record
from ..names import suggest
from ..trainer.trainer import MultiAdvTrainer
from .hardware import is_sharded
from .keys import check_settings
from .loading import Recipe, build_recipe, overlay, read_settings
from .progress import library_bars

# Scoring needs no reference model, new adapter, tracker or repository.
_NO_TRAINING = {"beta": 0.0, "sync_ref_model": False, "report_to": "none", "push_to_hub": False, "log_rewards": False}


def evaluate_recipe(
    config: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    model: str | Path | None = None,
    pass_thresholds: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Score `model` (a hub id, or the folder of a model, adapter, run or checkpoint), or else the recipe's own.

    Without `config`, the settings are those of the run that saved `model`.
    """
    folder = Path(model).expanduser() if model else None
    settings, base = read_settings(config, overrides) if config else _settings_of_run(folder, overrides)
    if is_sharded(settings):
        raise ValueError("`eval` does not shard the model. Launch it without FSDP or DeepSpeed.")
    adapter = folder if folder and (folder / "adapter_config.json").is_file() else None
    if adapter and "model_name_or_path" not in (overrides or {}):
        trained_on = json.loads((adapter / "adapter_config.json").read_bytes()).get("base_model_name_or_path")
        settings["model_name_or_path"] = trained_on or settings.get("model_name_or_path")
    elif folder and not adapter:
        if folder.is_dir() and not (folder / "config.json").is_file():
            raise ValueError(f"{folder} holds no model or adapter. If its run did not finish, give a checkpoint in it.")
        if not (overrides or {}).get("model_revision"):
            settings.pop("model_revision", None)
        settings["model_name_or_path"] = str(folder)

    # The Trainer accepts quantized weights only with an adapter, and a new one changes no output.
    quantized = bool(settings.get("load_in_4bit") or settings.get("load_in_8bit"))
    settings |= _NO_TRAINING | {"use_peft": quantized or settings.get("use_peft", False)}
    with TemporaryDirectory() as scratch:
        recipe = build_recipe({**settings, "output_dir": scratch}, base)
        recipe.model.use_peft = quantized and adapter is None
        names = [reward.name for reward in recipe.rewards]
        for name in pass_thresholds or {}:
            if name not in names:
                raise ValueError(f"The pass threshold is for {name!r}, which is not a reward. {suggest(name, names)}")
        train, held_out = recipe.load_data()
        if held_out is None:
            raise ValueError("The recipe has no held-out prompts. Set eval_size or eval_dataset_name.")
        recipe.check_model()
        with library_bars(hidden=recipe.args.disable_tqdm):
            trainer = recipe.build_trainer((train, held_out), _with_adapter(recipe, adapter) if adapter else None)
        scores = score_held_out(trainer, recipe, held_out, pass_thresholds)
    return {
        "format_version": FORMAT_VERSION,
        "model": str(model or settings["model_name_or_path"]),
        "held_out": describe_held_out(recipe, held_out),
        **scores,
    }


def score_held_out(
    trainer: MultiAdvTrainer, recipe: Recipe, held_out: Dataset, pass_thresholds: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Summaries of the `sampled` and the `greedy` completions. Every process must call this."""
    budgets = {reward.name: reward.max_tokens for reward in recipe.rewards if reward.max_tokens is not None}

    def score(generations: int, greedy: bool) -> dict[str, Any]:
        scored = trainer._score_held_out(held_out, num_generations=generations, greedy=greedy, seed=recipe.args.seed)
        tables = scored.rewards, scored.lengths, scored.truncated
        return summarise(scored.names, *tables, budgets=budgets, pass_thresholds=pass_thresholds)

    return {
        "sampled": score(describe_held_out(recipe, held_out)["generations"], greedy=False),
        "greedy": score(1, greedy=True) if recipe.options.eval_greedy else None,
    }


def describe_held_out(recipe: Recipe, held_out: Dataset) -> dict[str, Any]:
    generations = recipe.args.num_generations_eval or recipe.args.num_generations
    return {"prompts": len(held_out), "generations": generations, "temperature": recipe.args.temperature}


def _settings_of_run(folder: Path | None, overrides: Mapping[str, Any] | None) -> tuple[dict[str, Any], Path]:
    for place in [folder, folder.resolve().parent] if folder and folder.is_dir() else []:
        if record := read_record(place / RUN_FILE, "settings", "recipe_folder"):
            return overlay(check_settings(record["settings"]), overrides or {}), Path(record["recipe_folder"])
    raise ValueError("Give --config, or a --model that is the folder of a recipe's run or of one of its checkpoints.")


def _with_adapter(recipe: Recipe, adapter: Path) -> PeftModel:
    options, recipe.args.model_init_kwargs = recipe.args.model_init_kwargs, None  # type: ignore[assignment]
    if quantization := get_quantization_config(recipe.model):
        options["quantization_config"] = quantization
    return PeftModel.from_pretrained(create_model_from_path(recipe.model.model_name_or_path, **options), str(adapter))
