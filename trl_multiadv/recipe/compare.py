"""Run one recipe for several estimators and seeds, in this process."""

import gc
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from ..analysis.comparison import run_folder, summarise_comparison
from ..data.arguments import DataArguments
from ..names import suggest
from ..runs.files import COMPARISON_FILE, RESULTS_FILE, RUN_FILE, Json, read_record, write_record
from .build.loading import build_recipe, fitted, overlay, read_settings, variables_of
from .build.recipe import Splits
from .keys import check_settings
from .run.digests import changed_files, digests, refuse_changed_files
from .run.folder import exclusive
from .run.processes import on_main_process
from .run.progress import say
from .run.stored_settings import changes, recordable
from .train import train
from .warm_start.stage import prepared

_SET_PER_RUN = ("seed", "output_dir", "resume_from_checkpoint")


def compare_recipe(
    config: str | Path,
    estimators: Sequence[str],
    seeds: Sequence[int],
    overrides: Mapping[str, Any] | None = None,
    *,
    per_estimator: Mapping[str, Mapping[str, Any]] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Train each estimator with each seed, skipping finished runs, and compare the others with the first.

    `overrides` apply to all runs, and `output_dir` among them is the comparison's folder. `per_estimator` holds
    overrides for one name in `estimators`; if they set `estimator`, the name is only a label.
    """
    overrides, per_estimator = dict(overrides or {}), per_estimator or {}
    seeds = [check_settings({"seed": seed})["seed"] for seed in seeds]
    _check_plan(estimators, seeds, overrides, per_estimator)
    shared, base = read_settings(config, overrides)
    folder = Path(shared["output_dir"] + ("" if "output_dir" in overrides else "-compare")).expanduser()
    shared = {key: value for key, value in shared.items() if key not in _SET_PER_RUN}
    arms = {name: overlay(shared, {"estimator": name, **per_estimator.get(name, {})}) for name in estimators}

    # Every arm is checked, and its data loaded, before the first run starts.
    loaded: dict[str, tuple[DataArguments, Splits]] = {}
    splits, defaults = {}, {}
    earlier = {name: _earlier_run(folder, name) for name in arms}
    files = {name: digests(settings, base) for name, settings in arms.items()}
    for name, settings in arms.items():
        with variables_of(settings):
            recipe = build_recipe(settings, base, earlier[name])
            readers = (
                settings.get("rewards"),
                settings.get("environment"),
                settings.get("conversation"),
                recipe.args.task_column,
            )
            # Without a dataset, the prompts are a dump's, as the model's template reads them.
            has_dataset = recipe.data.dataset_name or recipe.mixture
            dump = None if has_dataset else (recipe.args.recorded_rollouts, recipe.model.model_name_or_path)
            source = repr((asdict(recipe.data), recipe.mixture, readers, dump))
            if source not in loaded:
                rows = recipe.load_data()  # This sets the prompt_format of a dump.
                loaded[source] = recipe.data, rows
            recipe.data, splits[name] = loaded[source]
            if splits[name][1] is None:
                raise ValueError("A comparison needs held-out prompts. Set eval_size or eval_dataset_name.")
            recipe.check_model(*splits[name])
            defaults[name] = (recipe := fitted(recipe, splits[name])).defaults
            prepared(recipe, splits[name])
            refuse_changed_files(folder.glob(f"*/seed-*/{RUN_FILE}"), files[name])

    display = {"disable_tqdm": True} if quiet else {}
    with exclusive(folder), ExitStack() as stack:
        # Keep the libraries' objects out of garbage collection, which would otherwise take half of a tiny run.
        gc.collect()
        gc.freeze()
        stack.callback(gc.unfreeze)
        pending = on_main_process(lambda: _register(folder, arms, defaults, seeds, recipe.args.world_size))
        if skipped := len(arms) * len(seeds) - len(pending):
            say(f"{skipped} of {len(arms) * len(seeds)} runs in {folder} have already finished.")
        for number, (name, seed) in enumerate(pending, 1):
            say(f"Run {number} of {len(pending)}: {name}, seed {seed}.")
            place = run_folder(folder, name, seed)
            own = {"seed": seed, "output_dir": str(place), "resume_from_checkpoint": on_main_process(place.exists)}
            # Rewards are built anew, so that no state passes from one run to the next.
            with variables_of(arms[name]):
                if edited := changed_files(files[name], digests(arms[name], base)):
                    raise ValueError(f"{edited[0]} has changed since the comparison began. Restore it, and go on.")
                recipe = build_recipe({**display, **arms[name], **own}, base, earlier[name])
                train(fitted(recipe, splits[name]), splits[name], quiet=quiet, home=folder)
            if "wandb" in recipe.args.report_to:
                import_module("wandb").finish()  # Otherwise the next run logs into this one.
            gc.collect()  # A trainer is full of cycles, and holds the model.
        return on_main_process(lambda: summarise_comparison(folder, list(arms), seeds))


def _earlier_run(folder: Path, name: str) -> Json | None:
    """The run whose defaults an arm takes: one of its own. If the others were given none, a new arm gets none."""
    own, others = (next(iter(sorted(folder.glob(f"{arm}/seed-*/{RUN_FILE}"))), None) for arm in (name, "*"))
    if own:
        return read_record(own)
    return {} if others and "defaults" not in (read_record(others) or {}) else None


def _check_plan(
    estimators: Sequence[str],
    seeds: Sequence[int],
    overrides: Mapping[str, Any],
    per_estimator: Mapping[str, Mapping[str, Any]],
) -> None:
    for kind, values in (("estimators", estimators), ("seeds", seeds)):
        if isinstance(values, str) or not values or len({str(value).lower() for value in values}) < len(values):
            raise ValueError(f"{kind} must be a list of different values, but is {values!r}.")
    for name in estimators:
        if not re.fullmatch(r"\w[\w.+-]*", name):
            raise ValueError(
                f"{name!r} cannot name a folder. Give it a label: --estimators mine --set mine.estimator={name}"
            )
    for key in ("estimator", "seed"):
        if key in overrides:
            raise ValueError(f"A comparison sets {key!r} for each run. Use --{key}s.")
    for name, own in per_estimator.items():
        if name not in estimators:
            raise ValueError(
                f"There are settings for {name!r}, which is not being compared. {suggest(name, estimators)}"
            )
        if fixed := [key for key in _SET_PER_RUN if key in own]:
            raise ValueError(f"A comparison sets {fixed[0]!r} for each run, so it cannot be set for {name!r}.")


def _register(
    folder: Path, arms: Mapping[str, Json], defaults: Mapping[str, Json], seeds: Sequence[int], processes: int
) -> list[tuple[str, int]]:
    """Record each arm's settings, refuse any that differ from those of its earlier runs, and list the runs to do."""
    known = (read_record(folder / COMPARISON_FILE, "estimators") or {}).get("estimators", {})
    # The number of processes multiplies the batch size.
    wanted = {name: {**recordable(settings), "processes": processes} for name, settings in arms.items()}
    for name, settings in wanted.items():
        has_runs = any(any((folder / name).glob(f"seed-*/{pattern}")) for pattern in (RESULTS_FILE, "checkpoint-*"))
        if has_runs and name not in known:
            raise ValueError(
                f"{folder / name} holds runs that are not part of this comparison. Choose another output_dir."
            )
        had = (_earlier_run(folder, name) or {}).get("defaults", {})
        if has_runs and (changed := changes(had | known[name], defaults[name] | settings)):
            raise ValueError(
                f"{folder} holds runs of {name!r} with other settings: {'; '.join(changed.values())}. "
                "Restore them, or choose another output_dir."
            )
    earlier = {name: recordable(settings) for name, settings in known.items()}
    write_record(folder / COMPARISON_FILE, {"estimators": earlier | wanted})
    # Seed by seed, so that an interrupted comparison is still balanced.
    runs = [(name, seed) for seed in seeds for name in arms]
    return [run for run in runs if not (run_folder(folder, *run) / RESULTS_FILE).is_file()]
