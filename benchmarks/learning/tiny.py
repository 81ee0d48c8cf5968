"""Train a tiny transformer with each estimator on four kinds of task. The same command continues a stopped run.

python -m benchmarks.learning.tiny [--folder runs/tiny] [--tasks sparse] [--plot estimators.png]
"""

import argparse
import gc
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trl_multiadv.cli.output import print_table
from trl_multiadv.recipe import compare_recipe, run_recipe

from . import codes, report

RECIPE = Path(__file__).with_suffix(".yaml")
# dr_grpo is rloo times a constant, which Adam divides out.
COMPARED = ["reward_sum", "advantage_sum", "gdpo", "dvao", "shrinkage", "decoupled_shrinkage", "rloo"]
# --estimators also takes these rows.
PPO = {f"ppo_g{size}": {"estimator": "gae", "num_generations": size} for size in (1, 4)}
OFFLINE = "recorded"
# Ten times the completions of a run, so that each seed draws mostly its own.
RECORDING = {
    "learning_rate": 0,
    "per_device_train_batch_size": 640,
    "log_reward_text": True,
    "resume_from_checkpoint": True,
}
LEARNING_RATES = [1e-3, 2e-3, 4e-3, 8e-3]
FIRST_SEARCH_SEED = 1000


class Task(NamedTuple):
    rewards: dict[str, dict[str, Any]]
    threshold: float
    generations: int = 4

    @property
    def maxima(self) -> dict[str, float]:
        return {name: entry.get("points", 1.0) for name, entry in self.rewards.items()}


def _use(function: str, **options: Any) -> dict[str, Any]:
    return {"use": f"codes.py:{function}", **options}


TASKS = {
    "scales": Task({"correct": _use("first_digit"), "format": _use("ends_with", mark="!", points=10.0)}, 0.6),
    "easy_hard": Task({"correct": _use("both_digits"), "format": _use("ends_with", mark="!")}, 0.4),
    "conflict": Task({"correct": _use("any_digit"), "short": _use("few_digits")}, 0.7),
    "sparse": Task({"correct": _use("both_digits"), "format": _use("ends_with", mark="?")}, 0.4, generations=2),
}


def run_task(name: str, arguments: argparse.Namespace) -> report.Outcomes:
    """Choose each row's learning rate by its worst reward on the search seeds, then train on other seeds."""
    task, folder = TASKS[name], arguments.folder.absolute()
    shared = {
        "model_name_or_path": str(folder / "model"),
        "dataset_name": str(folder / "train.jsonl"),
        "eval_dataset_name": str(folder / "test.jsonl"),
        "rewards": [{"name": reward, **entry} for reward, entry in task.rewards.items()],
        "num_generations": task.generations,
        **({"max_steps": arguments.steps} if arguments.steps else {}),
    }
    dump = str(folder / name / "untrained")
    if OFFLINE in arguments.estimators:
        run_recipe(RECIPE, {**shared, **RECORDING, "output_dir": dump}, quiet=True)
    methods = {**PPO, OFFLINE: {"estimator": "gdpo", "recorded_rollouts": dump}}

    def compare(place: str, seeds: range, rates: dict[str, float]) -> report.Outcomes:
        overrides = {**shared, "output_dir": str(folder / name / place)}
        own = {row: {"learning_rate": rate, **methods.get(row, {})} for row, rate in rates.items()}
        summary = compare_recipe(RECIPE, list(rates), list(seeds), overrides, per_estimator=own, quiet=True)
        return report.read_outcomes(summary, task.maxima, task.threshold, offline=[OFFLINE])

    fixed = arguments.fixed_rates and arguments.fixed_rates[arguments.tasks.index(name)]
    chosen = dict.fromkeys(arguments.estimators, fixed)
    if searched := [row for row in chosen if fixed is None or row in methods]:
        seeds, rates = range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + arguments.search_seeds), arguments.learning_rates
        trials = [compare(f"search-{rate:g}", seeds, dict.fromkeys(searched, rate)) for rate in rates]
        worst = {row: [trial[row].worst.mean() for trial in trials] for row in searched}
        chosen |= {row: rates[np.argmax(scores)] for row, scores in worst.items()}
        print_table(
            f"{name}: worst reward on the search seeds, by learning rate",
            ["estimator", *(f"{rate:g}" for rate in rates), "chosen"],
            [[row, *worst[row], f"{chosen[row]:g}"] for row in searched],
        )
    return compare("final", range(arguments.seeds), chosen)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    report.add_arguments(parser, folder="runs/tiny", estimators=COMPARED, seeds=10)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--learning-rates", nargs="+", type=float, default=LEARNING_RATES)
    parser.add_argument("--search-seeds", type=int, default=3, help="how many seeds try each learning rate")
    parser.add_argument("--fixed-rates", nargs="+", type=float, help="one a task: then only PPO and recorded search")
    parser.add_argument("--plot", type=Path, help="an image file for the learning curves")
    arguments = report.parse_arguments(parser, argv)
    if arguments.seeds > FIRST_SEARCH_SEED:
        parser.error(f"--seeds must be at most {FIRST_SEARCH_SEED}, where the seeds of the search begin")
    if arguments.fixed_rates and len(arguments.fixed_rates) != len(arguments.tasks):
        parser.error("--fixed-rates must be as many as --tasks")

    codes.prepare(arguments.folder)
    results = {name: run_task(name, arguments) for name in arguments.tasks}
    report.print_report(results, arguments.against)
    if arguments.plot:
        report.plot(results, arguments.plot)


if __name__ == "__main__":
    gc.freeze()  # Each run collects garbage twice, and walking the imported libraries would take a fifth of its time.
    gc.disable()  # Nor does a run need more collections than those.
    main()
