"""Score a model on a recipe's held-out prompts."""

import gc
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from datasets import Dataset

from ..analysis.evaluation import summarise
from ..combinations import F, refuse_clashes
from ..data.arguments import DataArguments
from ..data.held_out import unseen
from ..data.mixture import Mixture
from ..data.table import Table
from ..data.task_rows import rows_by_task
from ..intervals import estimate
from ..names import suggest
from ..runs.completions import Scored, completions_file, write_completions
from ..runs.files import FORMAT_VERSION, RUN_FILE, Json, read_record
from ..targets.bounds import KL, Targets
from ..trainer.for_recipes import CONFIG_FILE, MultiAdvTrainer, base_of, is_adapter
from .build.files import beside
from .build.hardware import is_sharded
from .build.loading import build_recipe, overlay, read_settings, variables_of
from .build.recipe import Recipe
from .keys import build_section, check_settings
from .run.processes import is_main_process, on_main_process
from .run.progress import library_bars, say
from .run.stored_settings import check_complete, unsealed
from .run.write_up import dispensable

# Scoring needs no reference model, new adapter, tracker or repository.
NO_TRAINING: dict[str, object] = {
    "beta": 0.0,
    "sync_ref_model": False,
    "report_to": "none",
    "push_to_hub": False,
    "log_rewards": False,
}
NO_TRAINING |= {"ensure_targets": False, "ensure_targets_steps": None, "validation_size": None, "kl_at_most": None}


def evaluate_recipe(
    config: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    model: str | Path | None = None,
    pass_thresholds: Mapping[str, float] | None = None,
    task: str | None = None,
) -> dict[str, Any]:
    """Score `model` (a hub id, or the folder of a model, adapter, run or checkpoint), or else the recipe's own.

    Without `config`, the settings are those of the run that saved `model`. `task` scores one task of a mixture alone.
    """
    folder = Path(model).expanduser() if model else None
    settings, base, warnings = (
        (*read_settings(config, overrides), []) if config else _settings_of_run(folder, overrides)
    )
    for warning in warnings:
        say(f"warning: {warning}")
    refuse_clashes({F.SCORING_ONLY: "`eval`", F.SHARDING: is_sharded(settings)})
    of_start = dict(settings)
    adapter = folder if folder and (folder / CONFIG_FILE).is_file() else None
    if adapter and "model_name_or_path" not in (overrides or {}):
        settings["model_name_or_path"] = base_of(adapter) or settings.get("model_name_or_path")
    elif folder and not adapter:
        if folder.is_dir() and not (folder / "config.json").is_file():
            raise ValueError(f"{folder} holds no model or adapter. If its run did not finish, give a checkpoint in it.")
        if not (overrides or {}).get("model_revision"):
            settings.pop("model_revision", None)
        settings["model_name_or_path"] = str(folder)

    run = _run_of(folder)
    with variables_of(settings), TemporaryDirectory() as scratch, ExitStack() as stack:
        recipe = _for_scoring({**settings, "output_dir": scratch}, base, run, adapter)
        names = [reward.name for reward in recipe.rewards]
        for name in pass_thresholds or {}:
            if name not in names:
                raise ValueError(f"The pass threshold is for {name!r}, which is not a reward. {suggest(name, names)}")
        train, held_out = recipe.load_data()
        recipe.args.recorded_rollouts, recipe.args.beta = None, 0.0  # A dump may only have supplied the prompts.
        if held_out is None:
            raise ValueError("The recipe has no held-out prompts. Set eval_size or eval_dataset_name.")
        if run:
            held_out = _not_trained_on(held_out, recipe, run)
        if task is not None:
            held_out = _only(task, recipe, held_out)
        recipe.check_model(held_out=held_out)
        # A run may have moved since it recorded its output_dir.
        home = (overrides or {}).get("output_dir") or (settings["output_dir"] if config else folder)
        saved = on_main_process(lambda: _unused_file(Path(str(home)))) if recipe.args.log_completions else None
        rivals = {}
        if folder and any(reward.ranks for reward in recipe.rewards):
            rivals = _rivals(_for_scoring({**of_start, "output_dir": scratch}, base, run), train, held_out)
            gc.collect()  # A trainer is full of cycles, and holds the model.
        with library_bars(hidden=recipe.args.disable_tqdm):
            trainer = stack.enter_context(recipe.open_trainer((train, held_out)))
        trainer.judges.load_state_dict(rivals)
        with trainer.judges.scoring_as("challenger" if folder else "start"):
            scores = score_held_out(trainer, recipe, held_out, pass_thresholds, save_to=saved)
        usage = trainer.judges.usage()
    stored = run or {}
    paired = means_of(recipe, stored.get("before")) if not (config or overrides or task) else {}
    starts = means_of(recipe, scores) if folder is None else stored.get("starts", {}) | paired
    targets = recipe.setup.targets(starts, stored.get("tolerances", {}))
    if task is not None:
        scores |= scores["by_task"][task]  # Without the rewards of other tasks.
    return {
        "format_version": FORMAT_VERSION,
        "model": str(model or settings["model_name_or_path"]),
        "held_out": describe_held_out(recipe, held_out),
        "warnings": warnings,
        **({"completions_file": str(saved)} if saved and saved.is_file() else {}),
        "targets": judge_targets(recipe, scores, targets),
        **({"judges": usage} if usage else {}),
        **scores,
    }


def _for_scoring(settings: dict[str, Any], base: Path, run: Json | None, adapter: Path | None = None) -> Recipe:
    # The Trainer accepts quantized weights only with an adapter, and a new one changes no output.
    quantized = bool(settings.get("load_in_4bit") or settings.get("load_in_8bit"))
    from_adapter = is_adapter(beside(base, settings.get("model_name_or_path") or ""))
    use_peft = quantized or from_adapter or settings.get("use_peft", False)
    recipe = build_recipe(settings | NO_TRAINING | {"use_peft": use_peft}, base, run)
    recipe.adapter = adapter or recipe.adapter
    recipe.model.use_peft = quantized and recipe.adapter is None
    return recipe


def _not_trained_on(held_out: Dataset, recipe: Recipe, run: Json) -> Dataset:
    """The same data may be split in another way than the run's was, as by a larger eval_size."""
    data = build_section(DataArguments, run["settings"])
    mixture = Mixture.parse(run["settings"]) if run["settings"].get("mixture") else None
    if (data, mixture) == (recipe.data, recipe.mixture) or not _sources(data, mixture) & _sources(
        recipe.data, recipe.mixture
    ):
        return held_out
    train, _ = replace(recipe, data=data, mixture=mixture, rewards=[], base=Path(run["recipe_folder"])).load_data()
    tables = Table.from_dataset(held_out, "this recipe"), Table.from_dataset(train, "the run")
    return unseen(*tables, whole_rows=recipe.agent.reads_rows).dataset


def _sources(data: DataArguments, mixture: Mixture | None) -> set[str]:
    parts = [part.data for part in mixture.parts.values()] if mixture else [data]
    return {Path(name).name for part in parts for name in (part.dataset_name, part.eval_dataset_name) if name}


def _rivals(start: Recipe, train: Dataset, held_out: Dataset) -> dict[str, Any]:
    """The starting model's completions, against which a ranking judge counts wins."""
    say(f"Sampling the starting model, {start.adapter or start.model.model_name_or_path}, to compare with.")
    start.args.recorded_rollouts, start.args.beta = None, 0.0
    with (
        library_bars(hidden=start.args.disable_tqdm),
        start.open_trainer((train, held_out)) as trainer,
        trainer.judges.scoring_as("unscored start"),
    ):
        score_held_out(trainer, start, held_out)
        return trainer.judges.state_dict()


def score_held_out(
    trainer: MultiAdvTrainer,
    recipe: Recipe,
    held_out: Dataset,
    pass_thresholds: Mapping[str, float] | None = None,
    *,
    save_to: Path | None = None,
) -> dict[str, Any]:
    """Summaries of the `sampled` and the `greedy` completions, and the same `by_task`. Every process must call this."""
    budgets = {reward.name: reward.max_tokens for reward in recipe.rewards if reward.max_tokens is not None}

    def score(generations: int, greedy: bool) -> Scored:
        return trainer.score_held_out(held_out, num_generations=generations, greedy=greedy, seed=recipe.args.seed)

    kept = {"sampled": score(describe_held_out(recipe, held_out)["generations"], greedy=False)}
    kept |= {"greedy": score(1, greedy=True)} if recipe.options.eval_greedy else {}
    if save_to and is_main_process():
        with dispensable(str(save_to)):
            write_completions(save_to, held_out, kept)

    def summaries(rows: list[int] | slice, others: Collection[str] = ()) -> dict[str, Any]:
        found: dict[str, Any] = {"sampled": None, "greedy": None}
        own = {name: budget for name, budget in budgets.items() if name not in others}
        for decoding, scored in kept.items():
            columns = {name: column for column, name in enumerate(scored.names) if name not in others}
            tables = scored.rewards[rows][..., list(columns.values())], scored.lengths[rows], scored.truncated[rows]
            found[decoding] = summarise(list(columns), *tables, budgets=own, pass_thresholds=pass_thresholds)
        return found

    by_task = {
        task: summaries(rows, [reward.name for reward in recipe.rewards if not reward.applies_to(task)])
        for task, rows in _tasks(recipe, held_out).items()
    }
    kl = {} if (values := kept["sampled"].kl) is None else {KL: estimate(values)}
    return {**summaries(slice(None)), "by_task": by_task, **kl}


def _tasks(recipe: Recipe, held_out: Dataset) -> dict[str, list[int]]:
    rows = rows_by_task(held_out, recipe.args.task_column) if recipe.args.task_column else {}
    return {task: own for task, own in rows.items() if task is not None}


def _only(task: str, recipe: Recipe, held_out: Dataset) -> Dataset:
    if task not in (tasks := _tasks(recipe, held_out)):
        hint = suggest(task, tasks) if tasks else "The recipe has no `mixture` or `task_column`."
        raise ValueError(f"No held-out prompt has the task {task!r}. {hint}".strip())
    return held_out.select(tasks[task], keep_in_memory=True)


def target_figures(recipe: Recipe, scores: Mapping[str, Any] | None) -> dict[str, Any]:
    """The sampled held-out figures, by the names that targets have."""
    if not scores:
        return {}
    figures, names = dict(scores["sampled"]["rewards"]), recipe.setup.names
    for column, task in recipe.setup.parts:
        if own := scores.get("by_task", {}).get(task, {}).get("sampled", {}).get("rewards", {}).get(names[column]):
            figures[f"{names[column]}/{task}"] = own
    return figures | ({KL: scores[KL]} if KL in scores else {})


def means_of(recipe: Recipe, scores: Mapping[str, Any] | None) -> dict[str, float]:
    return {name: each["mean"] for name, each in target_figures(recipe, scores).items() if each["mean"] is not None}


def judge_targets(recipe: Recipe, scores: Mapping[str, Any] | None, targets: Targets) -> dict[str, dict[str, object]]:
    """Each target beside the sampled held-out mean, if there is one."""
    figures = target_figures(recipe, scores)
    return {name: target.judge(figures.get(name, {})) for name, target in targets.items()}


def describe_held_out(recipe: Recipe, held_out: Dataset) -> dict[str, Any]:
    generations = recipe.args.num_generations_eval or recipe.args.num_generations
    return {"prompts": len(held_out), "generations": generations, "temperature": recipe.args.temperature}


def _unused_file(folder: Path) -> Path:
    (folder := folder.expanduser()).mkdir(parents=True, exist_ok=True)
    return next(path for number in count(1) if not (path := completions_file(folder, f"eval-{number}")).exists())


def _settings_of_run(
    folder: Path | None, overrides: Mapping[str, Any] | None
) -> tuple[dict[str, Any], Path, list[str]]:
    if record := _run_of(folder):
        record["settings"] = unsealed(record["settings"], Path(record["recipe_folder"]))
        warnings = check_complete(record, overrides or {})
        return overlay(check_settings(record["settings"]), overrides or {}), Path(record["recipe_folder"]), warnings
    raise ValueError("Give --config, or a --model that is the folder of a recipe's run or of one of its checkpoints.")


def _run_of(folder: Path | None) -> dict[str, Any] | None:
    """The run file of a run's folder, or of one of its checkpoints."""
    places = [folder, folder.resolve().parent] if folder and folder.is_dir() else []
    return next(filter(None, (read_record(place / RUN_FILE, "settings", "recipe_folder") for place in places)), None)
