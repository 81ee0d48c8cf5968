"""A frontier from two runs against a separate run for each bound, on the tiny transformer.

python -m benchmarks.learning.frontier [--folder runs/targets-benchmark]
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np

from trl_multiadv.cli.output import print_table
from trl_multiadv.recipe import frontier_recipe

from . import guesses
from .targets import SETTINGS, TASKS, VALIDATION_SIZE, Runs

# The ends lie outside the benchmark's own bounds, so that each of those is a blend.
ENDS = {"length": (2.2, 3.8), "abstain": (0.05, 0.35), "bets": (0.03, 0.25), "stakes": (1.6, 2.6)}


def frontier(runs: Runs, name: str, seed: int) -> list[dict]:
    task, folder = TASKS[name], runs.folder.resolve()
    (side,) = task.targets[0][task.rewards[1]]
    uses = {each: f"{guesses.__name__}:{each}" for each in task.rewards}
    recipe = {
        "model_name_or_path": str(folder / task.model),
        "dataset_name": str(folder / "train.jsonl"),
        "eval_dataset_name": str(folder / "test.jsonl"),
        "prompt_format": "plain",
        "rewards": [{"name": each, "use": use} for each, use in uses.items()],
        "output_dir": str(folder / f"frontier-{name}-{runs.steps}-{seed}"),
        "eval_greedy": False,
    }
    own = {
        "max_steps": runs.steps,
        "learning_rate": runs.learning_rate,
        "seed": seed,
        "validation_size": VALIDATION_SIZE,
    }
    (path := folder / f"frontier-{name}.yaml").write_text(json.dumps(recipe | SETTINGS | own))
    bounds = [each[task.rewards[1]][side] for each in task.targets]
    points = frontier_recipe(path, f"{task.rewards[1]}.{side}", [*ENDS[name], *bounds], quiet=True)["points"]
    return [next(point for point in points if point["bound"] == bound) for bound in bounds]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/targets-benchmark"))
    parser.add_argument("--tasks", nargs="+", choices=ENDS, default=list(ENDS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args(argv)
    runs, seeds, rows = Runs(arguments.folder, arguments.steps, 2e-3), range(arguments.seeds), []
    for name in arguments.tasks:
        task, by_seed = TASKS[name], [frontier(runs, name, seed) for seed in seeds]
        for bounds, points in zip(task.targets, zip(*by_seed, strict=True), strict=True):
            blended = np.mean([point["rewards"][task.rewards[0]]["mean"] for point in points])
            means = blended, runs.means(name, "gdpo", bounds, seeds)[:, 0].mean()
            shares = [f"{mean / guesses.best(task.rewards, bounds):.0%}" for mean in means]
            rows.append([name, points[0]["bound"], sum(point["met"] for point in points), *shares])
    headers = ["task", "bound", "met", "frontier, of the best", "separate runs"]
    print_table(f"Over {len(seeds)} seeds", headers, rows)


if __name__ == "__main__":
    logging.getLogger("trl_multiadv").setLevel(logging.ERROR)
    main()
