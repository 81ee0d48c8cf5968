"""The steps of `check`, and the result that it prints."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from datasets import Dataset

from ...combinations import F, refuse_clashes
from ...conversations.user import Users
from ...credentials import masked
from ...data.delimited import name_key
from ...names import suggest
from ...rewards.spec import RewardSpec
from ...runs.files import FORMAT_VERSION
from ..build.hardware import is_sharded
from ..build.loading import build_recipe, read_settings, variables_of
from ..build.recipe import Recipe
from ..evaluate import NO_TRAINING
from ..run.progress import library_bars, say
from ..warm_start.rows import rows_of
from ..warm_start.stage import prepared
from .demonstrations import judge_demonstrations
from .findings import Finding
from .instant import failure_finding, instant_findings, probe_findings
from .judge_cost import describe_user_calls, estimate_cost
from .judge_probes import trial_findings, try_judge
from .probes import KINDS, Probed, choose_rows, columns_read, direction, probe_task, rewards_of, task_of
from .references import filled
from .sample import Sample
from .scoring import Bench, Row
from .signal_problems import judge_cut_offs, judge_sample, judge_settings, judge_variation

COMPLETIONS, CONVERSATIONS = 128, 32


def check_recipe(
    config: str | Path, overrides: Mapping[str, Any] | None = None, *, reference_column: str | None = None
) -> dict[str, Any]:
    settings, base = read_settings(config, overrides)
    with variables_of(settings), TemporaryDirectory() as scratch, ExitStack() as stack:
        refuse_clashes({F.SCORING_ONLY: "`check`", F.SHARDING: is_sharded(settings)})
        recipe = build_recipe(settings | NO_TRAINING | {"output_dir": scratch}, base)
        if recipe.args.world_size > 1:
            raise ValueError("`check` runs in one process. Run it without a launcher.")
        splits = recipe.load_data()
        given = None if reference_column is None else _find_column(splits[0], reference_column)
        recipe.check_dump(splits)
        recipe.check_model(*splits)
        prepared(recipe, splits)

        with library_bars(hidden=recipe.args.disable_tqdm):
            trainer = stack.enter_context(recipe.open_trainer(splits))
        bench = Bench(trainer)
        judges = {each.name: each.judge for each in recipe.rewards if each.judge}
        batches = stack.enter_context((trainer.recorded or trainer).scoring.tolerant())

        generations, count = (
            max(recipe.args.num_generations, 2),
            CONVERSATIONS if recipe.agent.conversation else COMPLETIONS,
        )
        to_probe, to_sample = choose_rows(recipe, splits[0], max(count // generations, 1))
        if recorded := trainer.recorded:
            recorded.hold_out(*filter(None, splits[1:]))
            say(f"Reading from {recorded.describe()}.")
            rows, scored = recorded.sample(COMPLETIONS)
            to_probe, generations = {None: rows}, scored.rewards.size(1)
        task_column = recipe.mixture.column if recipe.mixture else None
        read = {
            task: {each.name: columns_read(bench, each, rows, task_column) for each in rewards_of(recipe.rewards, task)}
            for task, rows in to_probe.items()
        }
        if not recorded:
            say("Scoring the references and junk.")
            for finding in instant_findings(recipe, trainer, splits[0], given):
                say(f"warning: {finding}")
            say(f"Sampling {generations} completions for each of {len(to_sample)} training prompts.")
            rows = list(to_sample)
            with trainer.judges.scoring_as("groups"):
                scored = trainer.score_held_out(to_sample, num_generations=generations, seed=recipe.args.seed)
        sample = Sample(scored, recipe.setup, rows)
        results = dict(zip(scored.names, zip(*batches, strict=True), strict=True))
        seconds = {name: sum(each.seconds for each in own) for name, own in results.items()}
        failures = {name: str(each.error) for name, own in results.items() for each in own[::-1] if each.error}
        used = {name: judge.asker.usage.copy() for name, judge in judges.items()}

        # The model's best completions may show the form that a reward wants, so the references are tried again.
        paid = {name: _paid(sample, name, direction(recipe, name)) for name in scored.names}
        probes = [
            probed
            for task, rows in to_probe.items()
            for probed in probe_task(recipe, bench, task, rows, read[task], given, paid)
        ]
        own = {name: [each for each in probes if each.reward.name == name] for name in scored.names}
        findings = [
            finding
            for reward in recipe.rewards
            for finding in _judge(recipe, bench, reward, sample, own[reward.name], given, failures.get(reward.name))
        ]
        if recipe.warm_start and not recipe.warm_start.teacher:
            findings += judge_demonstrations(recipe, bench, rows_of(recipe, recipe.warm_start, splits), sample)
        judged = {}
        for reward in (each for each in recipe.rewards if each.name in judges and each.name not in failures):
            name, judge = reward.name, judges[reward.name]
            say(f"Trying to cheat the judge of {name}.")
            trial = try_judge(bench, reward, judge, sample, direction(recipe, name))
            findings += trial_findings(name, trial)
            cost = estimate_cost(recipe, settings, splits, sample, reward, judge, used[name])
            judged[name] = {"judge": {"mode": judge.mode, **trial.figures(), "cost": cost}}
    findings += (Finding(None, note, is_problem=False) for note in (recorded.notes if recorded else ()))
    if isinstance(recipe.agent.conversation, Users):
        findings.append(Finding(None, describe_user_calls(recipe, settings, splits, sample), is_problem=False))
    findings += judge_cut_offs(recipe, bench, sample, probes)
    findings += judge_sample(recipe, sample, explained=any(each.is_problem for each in findings))

    def listed(problems: bool) -> list[dict[str, str | None]]:
        return [
            {"reward": each.reward, "message": masked(each.message)} for each in findings if each.is_problem == problems
        ]

    return {
        "format_version": FORMAT_VERSION,
        "model": masked(str(recipe.adapter or recipe.model.model_name_or_path)),
        "sample": {
            "prompts": len(sample.rows),
            "generations": generations,
            "temperature": recipe.args.temperature,
            "mean_length": scored.lengths.double().mean().item(),
            "truncated": scored.truncated.double().mean().item(),
        },
        "rewards": {
            name: _figures(name, sample, own[name], seconds[name]) | judged.get(name, {}) for name in scored.names
        },
        "notes": listed(problems=False),
        "problems": listed(problems=True),
    }


def _find_column(data: Dataset, name: str) -> str:
    columns = [column for column in data.column_names if column != "prompt"]
    matches = [name] if name in columns else [column for column in columns if name_key(column) == name_key(name)]
    if len(matches) != 1:
        raise ValueError(f"--reference-column: the data has no column {name!r}. {suggest(name, columns)}".strip())
    if not any(filled([row], matches[0]) for row in data):
        raise ValueError(f"--reference-column: the column {name!r} is empty in every row.")
    return matches[0]


def _paid(sample: Sample, name: str, sign: int) -> list[tuple[Row, str]]:
    ranked = sample.ranked(name, sign)
    return [(row, text) for row, text, score in ranked if score == ranked[0][2] != ranked[-1][2]]


def _judge(
    recipe: Recipe,
    bench: Bench,
    reward: RewardSpec,
    sample: Sample,
    probes: list[Probed],
    given: str | None,
    in_sample: str | None,
) -> Iterator[Finding]:
    """Each step speaks only if those before it found no problem, of which it would report the effects."""
    name = reward.name
    if not any(reward.applies_to(task_of(recipe, row)) for row in sample.rows):
        return  # Its tasks have a share of 0.
    if failure := in_sample or next((each.failure for each in probes if each.failure), None):
        yield failure_finding(recipe, reward, failure, bool(in_sample))
        return
    found = list(judge_settings(recipe, reward, sample.targets.get(name)))
    for probed in probes:
        own = [task_of(recipe, row) == probed.task for row in sample.rows]
        found += probe_findings(bench, probed, sample.scores(name)[own].flatten(), given)
    yield from found
    if not any(each.is_problem for each in found):
        yield from judge_variation(recipe, bench, reward, sample, probes)


def _figures(name: str, sample: Sample, probes: list[Probed], seconds: float) -> dict[str, Any]:
    def mean(scores: np.ndarray | None) -> float | None:
        return None if scores is None or np.isnan(scores).all() else float(np.nanmean(scores))

    seen = np.concatenate([sample.scores(name).flatten(), *(each for one in probes for each in one.scores.values())])
    return {
        **sample.figures(name, seen[~np.isnan(seen)]),
        "seconds": seconds,
        "probes": [
            {
                "task": each.task,
                "rows": len(each.rows),
                "judges_correctness": each.trial is not None,
                "reference_column": each.form and each.form.column,
                "reference_example": each.form and masked(each.texts["references"][0]),
                **{kind: mean(each.scores.get(kind)) for kind in KINDS},
            }
            for each in probes
        ],
    }
