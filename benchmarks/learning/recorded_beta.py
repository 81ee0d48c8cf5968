"""Train the tiny transformer on its own untrained rollouts, with several values of beta.

python -m benchmarks.learning.recorded_beta [--folder runs/recorded-beta] [--seeds 2]
"""

import argparse
import gc
from itertools import product
from pathlib import Path
from statistics import fmean

from trl_multiadv.cli.output import print_table
from trl_multiadv.recipe import run_recipe

from . import codes
from .tiny import RECIPE, TASKS


def worst_rewards(name: str, arguments: argparse.Namespace) -> list[float]:
    """The lowest held-out reward, as a share of its maximum: before training, then for each beta and learning rate."""
    task, folder = TASKS[name], arguments.folder
    shared = {
        "model_name_or_path": str(folder / "model"),
        "dataset_name": str(folder / "train.jsonl"),
        "eval_dataset_name": str(folder / "test.jsonl"),
        "rewards": [{"name": reward, **entry} for reward, entry in task.rewards.items()],
        "num_generations": task.generations,
        "resume_from_checkpoint": True,
    }

    def worst(place: str, **settings: object) -> float:
        after = run_recipe(RECIPE, shared | settings | {"output_dir": folder / name / place}, quiet=True)["after"]
        return min(after[reward]["mean"] / most for reward, most in task.maxima.items())

    before = worst("untrained", learning_rate=0, log_reward_text=True)
    shared["recorded_rollouts"] = folder / name / "untrained"
    return [before] + [
        fmean(
            worst(f"{beta}-{rate}-{seed}", beta=beta, learning_rate=rate, seed=seed) for seed in range(arguments.seeds)
        )
        for rate, beta in product(arguments.learning_rates, arguments.betas)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/recorded-beta"))
    parser.add_argument("--betas", nargs="+", type=float, default=[0.01, 0.03, 0.1, 0.3, 1.0])
    parser.add_argument("--learning-rates", nargs="+", type=float, default=[2e-3, 8e-3])
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    codes.prepare(arguments.folder)
    labels = [("untrained", ""), *product(map(str, arguments.learning_rates), map(str, arguments.betas))]
    columns = [worst_rewards(name, arguments) for name in TASKS]
    rows = [[*label, *row, fmean(row)] for label, row in zip(labels, zip(*columns, strict=True), strict=True)]
    print_table("Worst held-out reward", ["learning rate", "beta", *TASKS, "mean"], rows)


if __name__ == "__main__":
    gc.freeze()
    main()
