"""Train for the tightest and the loosest of some bounds, and blend the two models to each bound between."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..analysis.report.frontier import write_frontier_report
from ..combinations import F, refuse_clashes
from ..names import suggest
from ..runs.checkpoints import writing_to
from ..runs.completions import completions_file
from ..runs.files import FRONTIER_FILE, RUN_FILE, Json, read_record, write_record
from ..targets.blend import Candidate, Mix, between
from ..targets.bounds import Target
from ..targets.validation import Validation
from ..trainer.for_recipes import keep_apart
from .build.defaults import HOLD_OUT
from .build.hardware import is_sharded
from .build.loading import build_recipe, fitted, read_settings, variables_of
from .build.recipe import Recipe, Splits
from .evaluate import judge_targets, means_of, score_held_out
from .run.digests import changed_files, digests, refuse_changed_files
from .run.folder import exclusive, make_room
from .run.processes import is_main_process, on_main_process
from .run.progress import library_bars, say
from .run.stored_settings import changes, recordable
from .run.write_up import dispensable
from .train import train

ENDS = "ends"


def frontier_recipe(
    config: str | Path,
    vary: str,
    bounds: Sequence[float],
    overrides: Mapping[str, Any] | None = None,
    *,
    quiet: bool = False,
) -> dict[str, Any]:
    """Write a model for each of `bounds` on `vary`, such as "tokens.at_most", and return what frontier.json holds.

    Ends that are already in `output_dir` are used again, whatever the bounds.
    """
    name, _, side = vary.rpartition(".")
    if not name or side not in Target.model_fields:
        raise ValueError(f"Vary a bound, as REWARD.at_most or REWARD.at_least, not {vary!r}.")
    if isinstance(bounds, str) or not len(bounds) or None in bounds:
        raise ValueError(f"The bounds must be a list of numbers, not {bounds!r}.")
    numbers = sorted({getattr(Target.parse({side: each}), side) for each in bounds}, reverse=side == "at_least")
    settings, base = read_settings(config, overrides)
    if not settings.setdefault("ensure_targets", True):
        raise ValueError("A frontier finds its models with ensure_targets, so that cannot be false.")
    refuse_clashes({F.SCORING_ONLY: "`frontier`", F.SHARDING: is_sharded(settings)})
    settings |= {"disable_tqdm": True} if quiet else {}
    with variables_of(settings):
        return _frontier(settings, base, name, side, numbers, quiet)


def _frontier(settings: Json, base: Path, name: str, side: str, numbers: list[float], quiet: bool) -> Json:
    folder, files = Path(settings["output_dir"]).expanduser(), digests(settings, base)
    ends = sorted(folder.glob(f"{ENDS}/*/{RUN_FILE}")) if any(folder.glob(f"{ENDS}/**/*.pt")) else []
    refuse_changed_files(ends, files)
    earlier, vary = read_record(ends[0]) if ends else None, f"{name}.{side}"
    stated = build_recipe(settings, base, earlier)
    if name not in (names := [reward.name for reward in stated.rewards]):
        raise ValueError(f"There is no reward {name!r} to vary. {suggest(name, names)}".strip())
    targets: dict[str, Any] = stated.setup.options.reward_targets or {}

    def recipe_for(bound: float, **more: object) -> Recipe:
        own = {**(settings.get("reward_targets") or {}), name: {**targets.get(name, {}), side: bound}}
        return build_recipe({**settings, "reward_targets": own, **more}, base, earlier)

    splits = (first := recipe_for(numbers[0])).load_data()
    recipe_for(numbers[-1])
    if splits[1] is None:
        raise ValueError("A frontier needs held-out prompts. Set eval_size or eval_dataset_name.")
    first.check_model(*splits)
    earlier = {"defaults": (first := fitted(first, splits)).defaults}
    if lack := keep_apart(splits[0], None, first.setup.options, first.agent.reads_rows).lack:
        raise ValueError(f"A frontier chooses its blends on validation prompts. {lack}")
    with exclusive(folder), library_bars(hidden=first.args.disable_tqdm):
        record = on_main_process(lambda: _register(folder, recipe_for(numbers[0]), vary, numbers, settings))
        for end, bound in record["ends"].items():
            say(f"The {end} end: {name} {Target(**{side: bound})}.")
            if edited := changed_files(files, digests(settings, base)):
                raise ValueError(f"{edited[0]} has changed since the frontier began. Restore it, and go on.")
            place = folder / ENDS / end
            own = {"output_dir": str(place), "save_final_model": False}
            own["resume_from_checkpoint"] = on_main_process(place.exists)
            results = _train_end(recipe_for(bound, **own), splits, folder / ENDS, end, quiet)
            record |= {"start": _figures(results["before"]), "held_out": results["held_out"]}
        with TemporaryDirectory() as scratch:
            recipe = recipe_for(numbers[0], output_dir=scratch, report_to="none", push_to_hub=False, eval_greedy=False)
            record["points"] = _points(recipe, splits, folder, name, side, numbers)
        record = on_main_process(lambda: write_record(folder / FRONTIER_FILE, record))
        if is_main_process():
            with dispensable("the report"):
                write_frontier_report(folder)
    return record


def _register(folder: Path, recipe: Recipe, vary: str, bounds: list[float], settings: Mapping[str, Any]) -> Json:
    defaults = {key: value for key, value in recipe.defaults.items() if key != HOLD_OUT}
    wanted = {**defaults, **recordable(settings), "vary": vary, "processes": recipe.args.world_size}
    record = read_record(folder / FRONTIER_FILE, "settings", "ends")
    if record and any(folder.glob(f"{ENDS}/**/*.pt")):
        if changed := changes(defaults | record["settings"], wanted):
            raise ValueError(
                f"{folder} holds a frontier with other settings: {'; '.join(changed.values())}. "
                "Restore them, or choose another output_dir."
            )
        return record | {"settings": wanted}
    if len(bounds) < 2:
        raise ValueError("A new frontier needs at least two different bounds, for its two ends.")
    if not record and (place := make_room(folder, None, recipe.adapter or Path(recipe.model.model_name_or_path))):
        say(f"The files of an earlier run were moved to {place}.")
    ends = {"tight": bounds[0], "loose": bounds[-1]}
    return write_record(folder / FRONTIER_FILE, {"points": [], "vary": vary, "ends": ends, "settings": wanted})


def _train_end(recipe: Recipe, splits: Splits, folder: Path, end: str, quiet: bool) -> Json:
    results = train(
        recipe, splits, quiet=quiet, keep=lambda trainer: trainer.snapshots_in(folder).save(end), home=folder.parent
    )
    gc.collect()  # A trainer is full of cycles, and holds the model.
    return results


def _points(recipe: Recipe, splits: Splits, folder: Path, name: str, side: str, bounds: list[float]) -> list[Json]:
    held_out, points = splits[1], []
    run = on_main_process(lambda: read_record(folder / ENDS / "tight" / RUN_FILE, "starts")) or {}
    with recipe.open_trainer(splits) as trainer:
        validator, ends = trainer.validator, trainer.snapshots_in(folder / ENDS)
        if any(need.is_relative for need in recipe.setup.needs.values()):  # Until an end is loaded, this is the start.
            with trainer.judges.scoring_as("start"):
                validator.measure_start()
        stated = recipe.setup.targets(validator.starts, validator.tolerances)
        paired = recipe.setup.targets(validator.starts | means_of(recipe, run["before"]), validator.tolerances)

        def validate(mix: Mix) -> Validation:
            ends.load(mix)
            return validator.validate()

        if trainer.judges.rankings:
            with trainer.judges.scoring_as("unscored start"):
                validator.values()
                score_held_out(trainer, recipe, held_out)
        tight, loose = (Candidate({end: 1.0}, validate({end: 1.0})) for end in ("tight", "loose"))
        for bound in bounds:
            targets = stated | {name: Target.parse(stated[name].model_dump() | {side: bound})}
            say(f"Blending for {name} {targets[name]}.")
            chosen = between(tight, loose, targets, validate)
            ends.load(chosen.mix)
            place = folder / f"{side}_{str(bound).removesuffix('.0')}"
            scores = score_held_out(trainer, recipe, held_out, save_to=completions_file(place, "after"))
            judged, validated = (
                judge_targets(recipe, scores, paired | {name: targets[name]}),
                not chosen.validation.misses(targets),
            )
            with writing_to(place):
                trainer.save_model(str(place))
            if is_main_process():
                _write_run_file(place, run, name, targets[name])
            points.append(
                {
                    "bound": bound,
                    "met": validated and all(each["met"] is not False for each in judged.values()),
                    "model": place.name,
                    "rewards": _figures(scores["sampled"]["rewards"]),
                    "validated": validated,
                    "loose_share": chosen.mix.get("loose", 0.0),
                    "targets": judged,
                }
            )
    return points


def _write_run_file(place: Path, run: Json, name: str, target: Target) -> None:
    """With it, a point's folder serves `eval` as a run's does."""
    bounds = target.model_dump()
    settings = run["settings"] | {"reward_targets": run["settings"]["reward_targets"] | {name: bounds}}
    write_record(place / RUN_FILE, run | {"settings": settings, "targets": run["targets"] | {name: bounds}})


def _figures(rewards: Mapping[str, Json]) -> Json:
    return {name: {key: figure[key] for key in ("mean", "low", "high")} for name, figure in rewards.items()}
