"""Score the trainer's model, or a blend of its snapshots, on the validation prompts."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset

from ...data.task_rows import task_name
from ...runs.completions import Scored
from ...targets.blend import Mix
from ...targets.bounds import KL
from ...targets.validation import Validation
from ..attach.adapter import SamplingView, dataset_from_rows
from ..attach.libraries import is_dataset
from ..options.validation_rows import VALIDATION_SIZE
from ..setup import Setup
from ..sources.held_out import HeldOut
from .snapshots import Snapshots


class Validator(Snapshots):
    def __init__(self, trl: SamplingView, setup: Setup, held_out: HeldOut, folder: Path) -> None:
        super().__init__(trl, folder)
        self._view, self._setup, self._held_out = trl, setup, held_out

    def values(self) -> dict[str, np.ndarray]:
        """Every model gets the same random draws, which are not those of the held-out prompts."""
        trl, options = self._view, self._setup.options
        apart = options.ensure_targets or options.validation_size
        rows = trl.eval_dataset if apart and not isinstance(trl.eval_dataset, dict) else sample_of(trl.train_dataset)
        scored = self._held_out.score(rows, trl.num_generations_eval, False, (trl.args.seed + 2**16) % 2**31)
        return values_of(scored, rows, self._setup)

    def summarise(self, values: dict[str, np.ndarray]) -> Validation:
        return Validation.of(values, self._setup.fixed_weights(self._view.reward_weights))

    def validate(self, mix: Mix) -> Validation:
        self.load(mix)
        return self.summarise(self.values())


def sample_of(train: Iterable[dict[str, object]]) -> Dataset:
    """Training rows on which to measure `start`, where no prompts are kept apart."""
    if not is_dataset(train):
        return dataset_from_rows(list(islice(train, VALIDATION_SIZE)))
    return train.select(np.random.default_rng(0).permutation(len(train))[:VALIDATION_SIZE].tolist())


def values_of(scored: Scored, rows: Dataset, setup: Setup) -> dict[str, np.ndarray]:
    """[prompts, generations] for each reward, each task's part of one, and the KL if it was measured."""
    column, shape = setup.options.task_column, scored.rewards.shape[:2]
    tasks = [task_name(cell) for cell in rows[column][:] for _ in range(shape[1])] if setup.parts and column else []
    table: torch.Tensor = setup.with_columns(scored.rewards.flatten(0, 1), tasks).double().unflatten(0, shape)
    values = dict(zip(setup.names, table.movedim(2, 0).numpy(), strict=True))
    return values if scored.kl is None else values | {KL: scored.kl.numpy()}
