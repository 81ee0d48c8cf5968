"""Train from a recipe, scoring the held-out prompts before and after."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import transformers
import trl
from datasets import Dataset
from transformers import PrinterCallback, ProgressCallback, TrainerCallback

from .. import __version__
from ..analysis.evaluation import gains
from ..data.loading import DataArguments
from ..runs.checkpoints import check_steps_left, defect, last_complete_checkpoint, writing_to
from ..runs.completions import completions_file
from ..runs.files import RESULTS_FILE, RUN_FILE, read_record, write_record
from ..runs.own_options import for_sharing
from ..trainer.for_recipes import MultiAdvTrainer
from .build.defaults import describe_defaults
from .build.loading import build_recipe, fitted, read_settings, variables_of
from .build.recipe import Recipe, Splits
from .check.instant import instant_findings
from .evaluate import describe_held_out, judge_targets, means_of, score_held_out
from .run.digests import changed_files
from .run.folder import exclusive, make_room
from .run.processes import on_main_process
from .run.progress import Progress, library_bars, say
from .run.resuming import DEFAULTS, check_resume, resumed_run
from .run.stored_settings import changes, effective, recordable, run_record
from .run.write_up import carry_over_completions, dispensable, try_report
from .warm_start.stage import prepared, warm_weights

# Scores from before and after training can be subtracted only if these stayed the same.
_SCORING_KEYS = {item.name for item in fields(DataArguments)} | {
    "chat_template_kwargs",
    "conversation",
    "environment",
    "max_turns",
    "generation_kwargs",
    "max_completion_length",
    "max_tool_calling_iterations",
    "min_p",
    "mixture",
    "repetition_penalty",
    "rewards",
    "task_column",
    "temperature",
    "tools",
    "top_k",
    "top_p",
}


def run_recipe(
    config: str | Path, overrides: Mapping[str, Any] | None = None, *, quiet: bool = False
) -> dict[str, Any]:
    """Train from a YAML file or a bundled recipe, with `overrides` for its keys, and return what results.json holds."""
    settings, base = read_settings(config, overrides)
    with variables_of(settings):
        recipe = build_recipe({"disable_tqdm": True, **settings} if quiet else settings, base, resumed_run(settings))
        splits = recipe.load_data()
        recipe.check_model(*splits)
        return train(fitted(recipe, splits), splits, quiet=quiet)


def train(
    recipe: Recipe,
    splits: Splits,
    *,
    quiet: bool,
    keep: Callable[[MultiAdvTrainer], None] | None = None,
    home: Path | None = None,
) -> dict[str, Any]:
    """`keep` may save more of the model before the run is finished. Runs in one `home` share warm starts."""
    folder, held_out, began = Path(recipe.args.output_dir), splits[1], time.monotonic()
    recipe.check_dump(splits)
    _check_tasks_have_a_use(recipe)
    warm_rows = prepared(recipe, splits)
    with exclusive(folder), library_bars(hidden=recipe.args.disable_tqdm), ExitStack() as stack:
        start = on_main_process(lambda: _prepare(recipe, folder))
        if start.results is not None:
            try_report(folder)
            return start.results

        warm = warm_weights(recipe, warm_rows, home or folder, quiet) if warm_rows and not start.checkpoint else None
        trainer = stack.enter_context(recipe.open_trainer(splits))
        if (recorded := trainer.recorded) and held_out is not None:
            recorded.hold_out(held_out)
        trainer.remove_callback(PrinterCallback)
        trainer.remove_callback(ProgressCallback)
        if not quiet:
            trainer.add_callback(Progress(recipe.setup.names, lambda: trainer.targets))
            say(_describe(recipe, trainer, held_out))
            if chosen := describe_defaults(recipe.defaults):
                say(f"Chosen for what the recipe leaves open: {chosen}.")
        trainer.keep_in_checkpoints(DEFAULTS, recipe.defaults)
        if recipe.options.check_rewards and start.checkpoint is None and not recorded:
            for finding in instant_findings(recipe, trainer, splits[0]):
                trainer.warn(str(finding))
        trainer.add_callback(scores := _Scores(trainer, recipe, held_out, start, quiet, warm))
        trainer.train(resume_from_checkpoint=start.checkpoint)

        described = None if held_out is None else describe_held_out(recipe, held_out)
        figures = _figures(start.record, scores.after)
        # Held out, `start` is the starting model's mean on those same prompts.
        paired = means_of(recipe, start.record["before"]) if figures["gain"] else {}
        targets = recipe.setup.targets(trainer.validator.starts | paired, trainer.validator.tolerances)
        judged = judge_targets(recipe, scores.after, targets)
        with dispensable("the model card"):  # Before the model is saved, since that may push both to the Hub.
            context = {"held_out": described, "targets": judged, "settings": start.record["settings"]}
            trainer.describe_results(figures | context)
            trainer.create_model_card(model_name=Path(recipe.args.hub_model_id or folder.resolve()).name)
        with writing_to(folder):
            if recipe.options.save_final_model:
                trainer.save_model()
            trainer.save_state()
            if keep:
                keep(trainer)
        weights = trainer.target_weights()
        results = {
            **figures,
            "targets": {name: figure | {"weight": weights[name]} for name, figure in judged.items()},
            **({"target_method": trainer.target_method} if trainer.target_method else {}),
            **({"ensured": trainer.ensured} if trainer.ensured else {}),
            **({"judges": usage} if (usage := trainer.judges.usage()) else {}),
            "held_out": described,
            "estimator": recipe.estimator,
            "steps": trainer.state.global_step,
            "resumed_from": start.checkpoint,
            "seconds": round(time.monotonic() - began, 2),
            "settings": for_sharing(start.record["settings"]),
            "defaults": recipe.defaults,
            "hardware": _hardware(recipe),
            "versions": {"trl-multiadv": __version__, "trl": trl.__version__, "transformers": transformers.__version__},
        }
        # Its presence means that everything is there, except perhaps the report, which is made from it.
        results = on_main_process(lambda: write_record(folder / RESULTS_FILE, results))
        try_report(folder)
        return results


def _check_tasks_have_a_use(recipe: Recipe) -> None:
    for task, share in (recipe.setup.options.task_shares or {}).items():
        if share and not any(each.applies_to(task) for each in recipe.setup.rewards) and not recipe.args.beta:
            raise ValueError(
                f"Task {task!r} has no reward, so it would teach nothing. Set kl_at_most: {{{task}: 0.02}}."
            )


@dataclass
class _Start:
    record: dict[str, Any]
    """The content of the run file."""
    checkpoint: str | None = None
    results: dict[str, Any] | None = None
    """Set if the run to resume has already finished."""


def _prepare(recipe: Recipe, folder: Path) -> _Start:
    record, resume = run_record(recipe.settings, recipe.base, recipe.defaults), recipe.args.resume_from_checkpoint
    if resume is True:
        results = read_record(folder / RESULTS_FILE, "settings")
        if results and not _changes(read_record(folder / RUN_FILE, "settings") or results, record):
            say(f"The run in {folder} has already finished.")
            return _Start(record, results=results | {"settings": for_sharing(recordable(results["settings"]))})
        checkpoint = last_complete_checkpoint(str(folder))
    else:
        checkpoint = str(Path(resume).expanduser()) if resume else None
        if checkpoint and (reason := defect(Path(checkpoint))):
            raise ValueError(f"Cannot resume from {resume}: {reason}. `true` takes the last complete checkpoint.")

    if checkpoint:
        earlier = read_record(Path(checkpoint).resolve().parent / RUN_FILE, "settings", "before")
        for change in _changes(earlier, record) if earlier else ():
            if not change.startswith("reward_targets"):  # The trainer names those, with the entries' own bounds.
                say(f"Changed since {checkpoint}: {change}.")
        finished = (Path(checkpoint).resolve().parent / RESULTS_FILE).is_file()
        check_steps_left(Path(checkpoint), recipe.args, finished=finished)
        check_resume(recipe, Path(checkpoint), effective(record))
        say(f"Resuming from {checkpoint}.")
        record |= {"warm_start": earlier["warm_start"]} if earlier and "warm_start" in earlier else {}
        if earlier and (before := earlier["before"]):
            record["before"] = (
                {"files": earlier.get("files", {})} | before | {"settings": recordable(before["settings"])}
            )
    elif resume:
        say(f"{folder} has no complete checkpoint, so the run starts from the beginning.")
    model = recipe.adapter or Path(recipe.model.model_name_or_path)
    if place := make_room(folder, Path(checkpoint) if checkpoint else None, model):
        say(f"The files of an earlier run were moved to {place}.")
    write_record(folder / RUN_FILE, record)
    if checkpoint:
        carry_over_completions(Path(checkpoint), folder)
    return _Start(record, checkpoint)


def _changes(earlier: Mapping[str, Any], record: Mapping[str, Any]) -> list[str]:
    edited = [f"{name} was edited" for name in changed_files(earlier.get("files", {}), record["files"])]
    return [*changes(record["defaults"] | effective(earlier), effective(record)).values(), *edited]


@dataclass
class _Scores(TrainerCallback):
    """Scores the held-out prompts from callbacks, since FSDP and DeepSpeed wrap the model only inside `train`."""

    trainer: MultiAdvTrainer
    recipe: Recipe
    held_out: Dataset | None
    start: _Start
    quiet: bool
    warm_start: Path | None
    after: dict[str, Any] | None = None

    def take(self, when: str) -> dict[str, Any] | None:
        if self.held_out is None:
            return None
        if not self.quiet:
            moment = "after the warm start" if when == "warm_start" else f"{when} training"
            say(f"Scoring {len(self.held_out)} held-out prompts {moment}.")
        file = completions_file(Path(self.recipe.args.output_dir), when)
        with self.trainer.judges.scoring_as("start" if when == "before" else "challenger"):
            return score_held_out(self.trainer, self.recipe, self.held_out, save_to=file)

    def on_train_begin(self, *_: object, **__: object) -> None:
        record = self.start.record
        if self.start.checkpoint is None and (before := self.take("before")):
            record["before"] = {**before, "settings": _scoring_settings(record)}
        if self.warm_start:
            self.trainer.load_weights(self.warm_start)
            record["warm_start"] = self.take("warm_start")
        record["targets"] = {name: target.model_dump() for name, target in self.trainer.targets.items()}
        record["starts"], record["tolerances"] = self.trainer.validator.starts, self.trainer.validator.tolerances
        on_main_process(lambda: write_record(Path(self.recipe.args.output_dir) / RUN_FILE, record))

    def on_train_end(self, *_: object, **__: object) -> None:
        self.after = self.take("after")


def _scoring_settings(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record["settings"].items() if key in _SCORING_KEYS}


def _figures(record: dict[str, Any], after: dict[str, Any] | None) -> dict[str, Any]:
    before = record["before"]
    comparable = bool(before and after) and not changes(before["settings"], _scoring_settings(record))
    comparable = comparable and not changed_files(before.get("files", {}), record["files"])
    earlier, later = ((scores or {}).get("by_task", {}) for scores in (before, after))
    by_task = {task: _before_and_after(earlier.get(task), scores, comparable) for task, scores in later.items()}
    figures = {**_before_and_after(before, after, comparable), "by_task": by_task}
    if warm := record.get("warm_start"):
        for own, scores in (
            (figures, warm),
            *((by_task[t], each) for t, each in warm["by_task"].items() if t in by_task),
        ):
            own["warm_start"] = scores["sampled"]["rewards"]
    return figures


def _before_and_after(before: dict[str, Any] | None, after: dict[str, Any] | None, comparable: bool) -> dict[str, Any]:
    def both(decoding: str, part: str) -> dict[str, Any]:
        moments = {"before": before, "after": after}
        return {when: scores[decoding][part] if scores and scores[decoding] else {} for when, scores in moments.items()}

    by_prompt = both("sampled", "by_prompt")
    same_prompts = len({len(means) for table in by_prompt.values() for means in table.values()}) == 1
    return {
        **both("sampled", "rewards"),
        "gain": gains(by_prompt, both("sampled", "rewards")) if comparable and before and same_prompts else {},
        "greedy": both("greedy", "rewards"),
        "lengths": {"sampled": both("sampled", "length"), "greedy": both("greedy", "length")},
        "by_prompt": by_prompt,
    }


def _hardware(recipe: Recipe) -> dict[str, Any]:
    args = recipe.args
    return {
        "device": args.device.type,
        "processes": args.world_size,
        "distributed_type": args.distributed_state.distributed_type.value,
        "dtype": str(args.model_init_kwargs["dtype"]),
        "mixed_precision": "bf16" if args.bf16 else "fp16" if args.fp16 else "no",
    }


def _describe(recipe: Recipe, trainer: MultiAdvTrainer, held_out: Dataset | None) -> str:
    args, recorded = recipe.args, trainer.recorded
    prompts = args.generation_batch_size // args.num_generations
    completions = "one completion" if args.num_generations == 1 else f"{args.num_generations} completions"
    rows: Any = trainer.train_dataset
    data = f"{len(rows)} prompts, {prompts} a batch with {completions} each"
    if validation := trainer.validator.rows:
        data += f", and {len(validation)} more for validation"
    return (
        f"Training {recipe.adapter or recipe.model.model_name_or_path}{' with LoRA' if recipe.model.use_peft else ''} "
        f"by {recipe.estimator} on {recorded.describe() if recorded else data} "
        f"({args.world_size} × {args.device.type}, {recipe.model.dtype}). "
        + (f"{len(held_out)} prompts are held out." if held_out else "No prompts are held out, so no gain is measured.")
    )
