"""Time every estimator on a large batch and on four times that, and the diagnostics on a training batch."""

import argparse
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from rich.console import Console
from rich.table import Table

from trl_multiadv import compute_advantages
from trl_multiadv.estimators.registry import ESTIMATORS


def estimators(repeats: int) -> Table:
    table = Table("estimator", "4,096 × 16 × 8", "16,384 × 16 × 8", "ratio", title=f"Seconds, best of {repeats}")
    batches = [torch.rand(prompts, 16, 8, generator=torch.Generator().manual_seed(0)) for prompts in (4096, 16384)]
    for name in ESTIMATORS:
        calls = (partial(compute_advantages, batch, name) for batch in batches)
        small, large = (min(timeit.repeat(call, number=1, repeat=repeats)) for call in calls)
        table.add_row(name, f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}")
    return table


def overhead(steps: int) -> str:
    """The share of the quickstart's steps that goes to the estimator, its metrics, the warnings and the reward log."""
    from trl_multiadv import MultiAdvTrainer
    from trl_multiadv.recipe import run_recipe
    from trl_multiadv.trainer.record.metrics import MetricWindow
    from trl_multiadv.trainer.sources.generation import Generation

    seconds = dict.fromkeys(("training_step", "_generate_and_score_completions", "roll_out", "flush"), 0.0)

    def timed(owner: type, name: str) -> Any:
        original: Callable[..., Any] = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            start = timeit.default_timer()
            result = original(*args, **kwargs)
            seconds[name] += timeit.default_timer() - start
            return result

        return patch.object(owner, name, method)

    with (
        tempfile.TemporaryDirectory() as folder,
        timed(MultiAdvTrainer, "training_step"),
        timed(MultiAdvTrainer, "_generate_and_score_completions"),
        timed(Generation, "roll_out"),
        timed(MetricWindow, "flush"),
    ):
        options = {"max_steps": steps, "eval_size": 0, "log_reward_text": True, "output_dir": str(Path(folder) / "run")}
        run_recipe("quickstart", options, quiet=True)
    ours = seconds["_generate_and_score_completions"] - seconds["roll_out"] + seconds["flush"]
    step = seconds["training_step"]
    return (
        f"Estimator, diagnostics and reward log: {1000 * ours / steps:.1f} ms, {ours / step:.2%} of a quickstart step."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--steps", type=int, default=5, help="steps of the quickstart recipe to time; 0 for none")
    arguments = parser.parse_args()
    Console().print(estimators(arguments.repeats))
    if arguments.steps:
        print(overhead(arguments.steps))
