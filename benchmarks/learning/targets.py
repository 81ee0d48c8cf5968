"""Targets on the tiny transformer: by steering or the PI controller, and against fixed weights.

The same command continues a stopped run, and two of them with other tasks can share a folder.

python -m benchmarks.learning.targets [--folder runs/targets-benchmark] [--validation-size 0] [--controller] [--grid]
"""

import argparse
import gc
import itertools
import json
import logging
import os
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
from datasets import Dataset
from transformers import PrinterCallback
from transformers.utils.logging import disable_progress_bar

from trl_multiadv import MultiAdvConfig, MultiAdvTrainer
from trl_multiadv.cli.output import print_table
from trl_multiadv.cli.recipe_options import interval
from trl_multiadv.intervals import estimate
from trl_multiadv.replacing import replaced
from trl_multiadv.targets.bounds import Target
from trl_multiadv.trainer.steering import control

from . import guesses

Bounds = dict[str, dict[str, float]]
VALIDATION_SIZE = 2048
SETTINGS = {
    "max_completion_length": guesses.LONGEST,
    "num_generations": 4,
    "num_generations_eval": 1,
    "per_device_train_batch_size": 64,
    "per_device_eval_batch_size": 2048,
    "max_grad_norm": 0,  # Clipping would act on estimators with large advantages and not on the others.
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "log_rewards": False,
    "logging_strategy": "no",
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
}


class Task(NamedTuple):
    rewards: list[str]  # The first is maximised.
    targets: list[Bounds]
    grid: list[list[float]]  # The other rewards' weights, beside 1 for the first.
    model: str = "model"
    length: int = guesses.LONGEST


TASKS = {
    "length": Task(
        ["hit", "tokens"],
        [{"tokens": {"at_most": bound}} for bound in (2.5, 3.0, 3.5)],
        [[-weight] for weight in np.geomspace(0.05, 2, 16).round(3).tolist()],
    ),
    "abstain": Task(
        ["right", "wrong"],
        [{"wrong": {"at_most": bound}} for bound in (0.1, 0.2, 0.3)],
        [[-weight] for weight in np.geomspace(0.2, 8, 16).round(3).tolist()],
    ),
    "two": Task(
        ["hit", "tokens", "clean"],
        [
            {"tokens": {"at_most": most}, "clean": {"at_least": least}}
            for most, least in ((2.5, 0.9), (3, 0.8), (3.5, 0.7))
        ],
        [list(pair) for pair in itertools.product((-0.15, -0.3, -0.6, -1.2), (0.15, 0.3, 0.6, 1.2))],
    ),
    "bets": Task(["won", "lost"], [{"lost": {"at_most": bound}} for bound in (0.05, 0.1, 0.2)], [], "untrained"),
    "stakes": Task(["spare", "pay"], [{"pay": {"at_least": bound}} for bound in (1.8, 2.1, 2.4)], []),
    "rare": Task(["right", "damage"], [{"damage": {"at_most": 0.35}}], []),
    "long": Task(["high", "streak"], [{"streak": {"at_most": 0.3}}], [], "long", guesses.LONG),
}


class Runs:
    """Trains on request, and remembers each run's held-out means in `runs.jsonl`."""

    def __init__(
        self, folder: Path, steps: int, learning_rate: float, validation: int = VALIDATION_SIZE, steers: bool = True
    ) -> None:
        """`validation` is a number of prompts, 0 for the default, or -1 to turn ensure_targets off."""
        self.method = validation, steers
        guesses.prepare(folder)
        self.folder, self.file, self.steps, self.learning_rate = folder, folder / "runs.jsonl", steps, learning_rate
        self.train, self.test = (
            Dataset.from_list(list(map(json.loads, (folder / f"{split}.jsonl").read_text().splitlines())))
            for split in ("train", "test")
        )

    def means(self, task: str, estimator: str, setting: Bounds | list[float], seeds: range) -> np.ndarray:
        """[seeds, rewards and then the steps], after training with targets or with fixed weights."""
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        done = dict(map(json.loads, lines))
        keys = [
            json.dumps([task, estimator, setting, self.steps, self.learning_rate, self.method, seed]) for seed in seeds
        ]
        for key, seed in zip(keys, seeds, strict=True):
            if key not in done:
                done[key] = self._train(TASKS[task], estimator, setting, seed)
                with self.file.open("a") as file:
                    file.write(json.dumps([key, done[key]]) + "\n")
        return np.array([done[key] for key in keys])

    def _train(self, task: Task, estimator: str, setting: Bounds | list[float], seed: int) -> list[float]:
        validation, steers = self.method
        weighting = {"reward_targets": setting} if isinstance(setting, dict) else {"reward_weights": [1.0, *setting]}
        if isinstance(setting, dict):
            weighting |= {"ensure_targets": validation >= 0, "validation_size": max(validation, 0) or None}
        own = {"max_steps": self.steps, "learning_rate": self.learning_rate, "seed": seed, "estimator": estimator}
        args = MultiAdvConfig(
            str(self.folder / f"scratch-{os.getpid()}"),
            **SETTINGS | {"max_completion_length": task.length},
            **weighting,
            **own,
        )
        functions = [getattr(guesses, name) for name in task.rewards]
        trainer = MultiAdvTrainer(str(self.folder / task.model), functions, args, self.train)
        trainer.remove_callback(PrinterCallback)
        with nullcontext() if steers else replaced(control, "obstacle", lambda *_: "the benchmark asks for it"):
            trainer.train()
        means = trainer.score_held_out(self.test, num_generations=1, seed=seed).rewards.mean((0, 1))
        return [*means.tolist(), trainer.state.global_step]


def misses(task: str, bounds: Bounds, means: np.ndarray) -> np.ndarray:
    """[..., targets]: the distance past each bound, in tolerances of 5% for an amount and 0.03 for a rate."""
    columns = []
    for name, each in bounds.items():
        gaps = np.vectorize(Target(**each).gap)(means[..., TASKS[task].rewards.index(name)])
        columns.append(gaps / (0.05 * max(each.values()) if name in ("tokens", "pay") else 0.03))
    return np.stack(columns, axis=-1)


def counts(task: str, bounds: Bounds, means: np.ndarray) -> list[int]:
    """How many runs met all targets, missed none by more than its tolerance, and were that near on either side."""
    past = misses(task, bounds, means)
    return [int(test.all(-1).sum()) for test in (past <= 0, past <= 1, abs(past) <= 1)]


def best_grid_point(runs: Runs, task: str, bounds: Bounds, arguments: argparse.Namespace) -> list[float] | None:
    """Of the weightings that meet the targets on the first seeds, the best one that still does on all seeds."""
    grid, few, every = TASKS[task].grid, range(arguments.few_seeds), range(arguments.seeds)
    screened = np.array([runs.means(task, arguments.estimator, weights, few).mean(0) for weights in grid])
    for index in np.argsort(-screened[:, 0]):
        if (misses(task, bounds, screened[index]) <= 1).all():
            means = runs.means(task, arguments.estimator, grid[index], every).mean(0)
            if (misses(task, bounds, means) <= 1).all():
                return grid[index]
    return None


def report_targets(runs: Runs, arguments: argparse.Namespace) -> None:
    seeds, rows = range(arguments.seeds), []
    for task, bounds in cases(arguments):
        means = runs.means(task, arguments.estimator, bounds, seeds)
        share = means[:, 0].mean() / guesses.best(TASKS[task].rewards, bounds)
        label = ", ".join(f"{name} {Target(**each)}" for name, each in bounds.items())
        reached = ", ".join(f"{mean:.3f}" for mean in means.mean(0)[1:-1])
        rows.append([task, label, reached, *counts(task, bounds, means), means[:, 0].mean(), f"{share:.0%}"])
        rows[-1].append(f"{means[:, -1].mean():.0f}")
        if not arguments.grid or not TASKS[task].grid:
            rows[-1] += [None] * 3
        elif weights := best_grid_point(runs, task, bounds, arguments):
            fixed = runs.means(task, arguments.estimator, weights, seeds)
            rows[-1] += [
                weights,
                counts(task, bounds, fixed)[1],
                interval(estimate(means[:, 0] - fixed[:, 0]), signed=True),
            ]
        else:
            rows[-1] += ["none meets it", None, None]
    headers = ["task", "targets", "reached", "met", "near or met", "near", "main reward", "of the best", "steps"]
    title = f"{arguments.estimator} with targets, over {len(seeds)} seeds"
    print_table(title, [*headers, "best grid point", "its runs near or met", "targets minus it [95%]"], rows)


def report_estimators(runs: Runs, arguments: argparse.Namespace) -> None:
    rows = []
    for estimator in arguments.estimators:
        totals, shares = np.zeros(3, dtype=int), {task: [] for task in arguments.tasks}
        for task, bounds in cases(arguments):
            means = runs.means(task, estimator, bounds, range(arguments.estimator_seeds))
            totals += counts(task, bounds, means)
            shares[task].append(means[:, 0].mean() / guesses.best(TASKS[task].rewards, bounds))
        rows.append([estimator, *totals.tolist(), *(f"{np.mean(each):.0%}" for each in shares.values())])
    title = f"Targets under each estimator: {arguments.estimator_seeds * len(cases(arguments))} runs each"
    print_table(title, ["estimator", "met", "near or met", "near", *(f"{task}, of the best" for task in shares)], rows)


def cases(arguments: argparse.Namespace) -> list[tuple[str, Bounds]]:
    return [(task, bounds) for task in arguments.tasks for bounds in TASKS[task].targets]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/targets-benchmark"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--estimator", default="gdpo", help="the one that is set against the grid")
    parser.add_argument(
        "--validation-size", type=int, default=VALIDATION_SIZE, help="0: the default; -1: no ensure_targets"
    )
    parser.add_argument("--controller", action="store_true", help="use the PI controller, in place of steering")
    parser.add_argument("--grid", action="store_true", help="compare with the best of a grid of fixed weights")
    parser.add_argument("--estimators", nargs="*", default=[], help="also compare these")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--few-seeds", type=int, default=2, help="for screening the grid")
    parser.add_argument("--estimator-seeds", type=int, default=1, help="for comparing the estimators")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    arguments = parser.parse_args(argv)
    runs = Runs(
        arguments.folder, arguments.steps, arguments.learning_rate, arguments.validation_size, not arguments.controller
    )
    report_targets(runs, arguments)
    if arguments.estimators:
        report_estimators(runs, arguments)


if __name__ == "__main__":
    disable_progress_bar()
    logging.getLogger("trl_multiadv").setLevel(logging.ERROR)
    gc.freeze()  # Each run collects garbage twice, and walking the imported libraries would take a fifth of its time.
    main()
