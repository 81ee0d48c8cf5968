"""Should the critic's loss also train the model under it? PPO on the tiny tasks, with one completion a prompt.

python -m benchmarks.learning.trunk [--folder runs/tiny] [--seeds 3]

At the coefficient 0 this is the product. At the others, that multiple of the critic's loss joins the policy's.
"""

import argparse
import gc
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PrinterCallback

from trl_multiadv.cli.output import print_table
from trl_multiadv.intervals import estimate
from trl_multiadv.recipe.build.loading import build_recipe, read_settings
from trl_multiadv.trainer.rollout import Rollout, sequences
from trl_multiadv.trainer.trainer import MultiAdvTrainer

from . import codes
from .tiny import RECIPE, TASKS


def share_trunk(trainer: MultiAdvTrainer, coefficient: float) -> None:
    pipeline: Any = trainer._pipeline
    critic, policy_loss = pipeline.credit.critic, pipeline.objective.loss

    def prepare(rollout: Rollout, weights: Tensor) -> None:
        rollout.batch["returns"] = critic.units.standardise(rollout.rewards).float()  # type: ignore[typeddict-unknown-key]

    def loss(model: nn.Module, batch: Any) -> Tensor:
        mask = batch["completion_mask"].bool()
        states = trainer._trl.model.get_decoder()(*sequences(batch)).last_hidden_state[:, -mask.size(1) - 1 : -1]
        frozen = {name: each.detach() for name, each in critic._network.named_parameters()}
        errors = torch.func.functional_call(critic._network, frozen, states) - batch["returns"][:, None]
        return policy_loss(model, batch) + coefficient * errors[mask].square().mean()

    pipeline.objective.prepare, pipeline.objective.loss = prepare, loss


def run(name: str, coefficient: float, seed: int, arguments: argparse.Namespace) -> tuple[float, float]:
    """The worst held-out reward as a share of its maximum, and the critic's mean explained variance in training."""
    task, folder = TASKS[name], arguments.folder
    with TemporaryDirectory() as scratch:
        overrides = {
            "model_name_or_path": folder / "model",
            "dataset_name": folder / "train.jsonl",
            "eval_dataset_name": folder / "test.jsonl",
            "rewards": [{"name": reward, **entry} for reward, entry in task.rewards.items()],
            "output_dir": scratch,
        }
        overrides |= {"estimator": "gae", "num_generations": 1, "learning_rate": arguments.learning_rate, "seed": seed}
        recipe = build_recipe(*read_settings(RECIPE, overrides))
        trainer = recipe.build_trainer(splits := recipe.load_data())
        trainer.remove_callback(PrinterCallback)
        if coefficient:
            share_trunk(trainer, coefficient)
        trainer.train()
        assert splits[1] is not None
        means = trainer.score_held_out(splits[1], num_generations=8, seed=seed).rewards.mean((0, 1))
    worst = (means / torch.tensor(list(task.maxima.values()))).min().item()
    return worst, trainer.state.log_history[-1]["critic/correct/explained_variance"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/tiny"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--coefficients", nargs="+", type=float, default=[0.1, 0.5])
    parser.add_argument("--learning-rate", type=float, default=4e-3)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    codes.prepare(arguments.folder)

    results = {
        coefficient: np.array(
            [[run(name, coefficient, seed, arguments) for seed in range(arguments.seeds)] for name in arguments.tasks]
        )
        for coefficient in (0, *arguments.coefficients)
    }
    rows = []
    for coefficient, figures in results.items():
        mean, low, high = estimate((figures - results[0])[..., 0].flatten()).values()
        difference = f"{mean:+.3f} [{low:+.3f}, {high:+.3f}]" if coefficient else ""
        rows.append([f"{coefficient:g}", *figures[..., 0].mean(1), difference, figures[..., 1].mean()])
    headers = ["coefficient", *arguments.tasks, "difference [95%]", "explained variance of correct"]
    print_table(f"Worst held-out reward, paired over {arguments.seeds} seeds", headers, rows)


if __name__ == "__main__":
    gc.freeze()  # As in tiny.py.
    main()
