"""prompt_selection against uniform and dynamic sampling, where three prompts in four teach nothing.

python -m benchmarks.learning.selection [--folder runs/selection-benchmark] [--tasks codes guesses]
"""

import argparse
import gc
import json
import logging
from pathlib import Path

import numpy as np
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from transformers.utils.logging import disable_progress_bar

from trl_multiadv import MultiAdvConfig, MultiAdvTrainer
from trl_multiadv.cli.output import print_table
from trl_multiadv.cli.recipe_options import interval
from trl_multiadv.intervals import estimate

from . import codes, guesses
from .targets import SETTINGS

TASKS = {"codes": (codes, codes.both_digits), "guesses": (guesses, guesses.right)}
ARMS = {  # The options, and the share of the completions that each gets.
    "uniform": ({}, 1.0),
    "uniform, half": ({}, 0.5),
    "dynamic, half": ({"dynamic_sampling": True}, 0.5),
    "selection, half": ({"prompt_selection": "correct"}, 0.5),
}


class Budget(TrainerCallback):
    """The reward, which counts completions. The learning rate falls to 0 as they are spent."""

    def __init__(self, score, completions: int, learning_rate: float) -> None:
        self.score, self.left, self.total, self.learning_rate = score, completions, completions, learning_rate

    def correct(self, completions: list[str], fixed: list[float | None], **columns) -> list[float]:
        self.left -= len(completions)
        scores = self.score(completions, **columns)
        return [score if given is None else given for score, given in zip(scores, fixed, strict=True)]

    def on_step_begin(self, args, state, control, optimizer, **_) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate * self.left / self.total

    def on_step_end(self, args, state, control, **_) -> None:
        control.should_training_stop = self.left <= 0


def splits(folder: Path, size: int) -> tuple[Dataset, Dataset]:
    """Of the training rows, three in eight are always right and three always wrong, whatever the model writes."""
    train, test = ([*map(json.loads, (folder / f"{each}.jsonl").open())] for each in ("train", "test"))
    keys, fixed = len(codes.KEYS), [None, 0.0, 1.0, 0.0, None, 1.0, 0.0, 1.0]
    rows = [row | {"fixed": fixed[index // keys % 8]} for index, row in enumerate(train[:size])]
    return Dataset.from_list(rows), Dataset.from_list([row | {"fixed": None} for row in test])


def run(arguments: argparse.Namespace, task: str, arm: str, learning_rate: float, seed: int) -> float:
    (module, score), (options, share), folder = TASKS[task], ARMS[arm], arguments.folder / task
    module.prepare(folder)
    train, test = splits(folder, arguments.rows)
    budget = Budget(score, int(share * arguments.completions), learning_rate)
    own = {"max_steps": arguments.completions, "seed": seed, "estimator": "gdpo", **options}
    args = MultiAdvConfig(str(folder / "scratch"), **SETTINGS, **own)
    trainer = MultiAdvTrainer(str(folder / "model"), budget.correct, args, train, callbacks=[budget])
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return trainer.score_held_out(test, num_generations=2048 // len(test), seed=seed).rewards.mean().item()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/selection-benchmark"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--completions", type=int, default=4096, help="for uniform sampling")
    parser.add_argument("--learning-rates", nargs="+", type=float, default=[2e-3, 4e-3, 8e-3])
    parser.add_argument("--search-seeds", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args(argv)
    for task in arguments.tasks:
        rates, scores = {}, {}
        for arm in ARMS:
            search = range(100, 100 + arguments.search_seeds)
            found = {rate: sum(run(arguments, task, arm, rate, s) for s in search) for rate in arguments.learning_rates}
            rates[arm] = max(found, key=found.__getitem__)
            scores[arm] = np.array([run(arguments, task, arm, rates[arm], seed) for seed in range(arguments.seeds)])
        leads = {arm: interval(estimate(scores["selection, half"] - scores[arm]), signed=True) for arm in ARMS}
        rows = [[arm, f"{rates[arm]:g}", scores[arm].mean(), leads[arm]] for arm in ARMS]
        print_table(task, ["completions", "learning rate", "held-out score", "selection's lead [95%]"], rows)


if __name__ == "__main__":
    disable_progress_bar()
    logging.getLogger("trl_multiadv").setLevel(logging.ERROR)
    gc.freeze()
    main()
