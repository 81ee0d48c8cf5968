"""Score the trainer's model on the validation prompts."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ...data.task_rows import task_name
from ...intervals import row_means
from ...targets.bounds import KL
from ...targets.validation import Validation, default_tolerance
from ..attach.adapter import RewardView, dataset_from_rows
from ..attach.libraries import Rows, is_dataset
from ..options.validation_rows import validation_generations
from ..setup import Setup
from ..sources.held_out import HeldOut

START_PROMPTS = 256  # Training rows on which to measure `start`, where no prompts are kept apart.


class Validator:
    def __init__(self, trl: RewardView, setup: Setup, held_out: HeldOut, rows: Rows | None) -> None:
        self._trl, self._setup, self._held_out, self.rows = trl, setup, held_out, rows
        self._needs = {setup.names[column]: need for column, need in setup.needs.items()}
        self.starts: dict[str, float] = {}  # The starting model's means.
        self.tolerances: dict[str, float] = {}
        self._by_prompt: dict[str, list[float | None]] = {}  # The same for each prompt, where a bound uses them.

    def generations(self, prompts: int) -> int:
        return validation_generations(prompts, self._trl.args.num_generations_eval, self._trl.num_generations)

    def measure_start(self) -> None:
        first = self.values()
        self.starts = {name: float(np.nanmean(table)) for name, table in first.items() if not np.all(np.isnan(table))}
        relative = {name: row_means(first[name]).tolist() for name, need in self._needs.items() if need.is_relative}
        self._by_prompt = {name: [None if np.isnan(each) else each for each in own] for name, own in relative.items()}
        if lacking := [name for name, need in self._needs.items() if need.lacks_tolerance]:
            second = self.values(draw=2)
            self.tolerances = {name: default_tolerance(first[name], second[name]) for name in lacking}

    def validate(self, known: Mapping[str, Sequence[float]] = {}) -> Validation:
        """`known` has the means that some training prompts have had."""
        values, baselines = self.values(), {}
        for name, means in self._by_prompt.items():
            if name in self._needs and name in self.starts and len(means) == len(values[name]):
                factors = self._needs[name].factors(self.starts[name])
                baselines[name] = {side: factor * np.array(means, float) for side, factor in factors.items()}
        return Validation.of(values, self._setup.fixed_weights(self._trl.reward_weights), known, baselines)

    def values(self, draw: int = 1) -> dict[str, np.ndarray]:
        """[prompts, generations] by name. Every model gets the same random draws, which are not the held-out ones."""
        setup, options = self._setup, self._setup.options
        rows: Any = _sample_of(self._trl.train_dataset) if self.rows is None else self.rows
        generations = self.generations(len(rows))
        scored = self._held_out.score(rows, generations, False, (self._trl.args.seed + draw * 2**16) % 2**31)
        named = [task_name(cell) for cell in rows[options.task_column][:]] if options.task_column else []
        tasks = [task for task in named for _ in range(generations)]
        table: torch.Tensor = setup.with_columns(scored.rewards.flatten(0, 1), tasks).double()
        values = dict(zip(setup.names, table.view(len(rows), generations, -1).movedim(2, 0).numpy(), strict=True))
        values |= {} if scored.kl is None else {KL: scored.kl.numpy()}
        # A task that is not trained on counts only for the rewards that no other task has.
        untrained = np.array([(options.task_shares or {}).get(str(task)) == 0 for task in named] or [False] * len(rows))
        for own in (own for own in values.values() if not np.all(np.isnan(own[~untrained]))):
            own[untrained] = np.nan
        return values

    def state_dict(self) -> dict[str, Any]:
        return {"starts": self.starts, "tolerances": self.tolerances, "by_prompt": self._by_prompt}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.starts, self.tolerances = state.get("starts", {}), state.get("tolerances", {})
        self._by_prompt = state.get("by_prompt", {})


def _sample_of(train: Iterable[dict[str, object]]) -> Dataset:
    if not is_dataset(train):
        return dataset_from_rows(list(islice(train, START_PROMPTS)))
    return train.select(np.random.default_rng(0).permutation(len(train))[:START_PROMPTS].tolist())
