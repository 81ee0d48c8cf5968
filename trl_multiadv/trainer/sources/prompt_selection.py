"""Remember in which prompts' groups a reward varied, and draw those more often."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...runs.files import check_version, versioned
from ..attach.adapter import TRL, moved
from ..options.setup import Setup
from ..rollout import Inputs, Rollout
from .generation import Generation
from .rows import ANY_TASK, MoreRows, gather_indices, own_inputs
from .tasks import gather_tasks

UNCHOSEN = 0.25  # This share of a batch is left as the data loader drew it, and stands for the whole data set.
DISCOUNT = 0.8  # The model changes, so a row's earlier groups count for less.
PRIOR = 0.2  # Groups that are taken to have varied. With the discount, no row's chance falls below 1 in 26.
MOST_DRAWS = 200  # For one place. Only a data set that is smaller than a batch needs so many.


class PromptSelection:
    """Every rank sees the same rows, rewards and random numbers, so all make the same choices.

    A drawn row is kept at its chance of varying, or gives way to the next of its task. So a draw takes the same time
    for any number of rows.
    """

    def __init__(self, trl: TRL, setup: Setup, generation: Generation, warn: Callable[[str], None]) -> None:
        self._trl, self._generation, self._warn = trl, generation, warn
        self._name, self._column = str(setup.options.prompt_selection), setup.options.task_column
        self._reward, self._more = setup.names.index(self._name), MoreRows(trl, self._column)
        self._batches, self._counts = 0, np.zeros((0, 2), np.float32)  # For each row: groups that varied, and all.

    def rollouts(self, inputs: Inputs, weights: Tensor) -> tuple[Rollout, list[Rollout]]:
        trl, size = self._trl, self._trl.num_generations
        rows, tasks = gather_indices(inputs)[::size], gather_tasks(inputs, self._column)[::size] or None
        if not rows:
            raise moved("the training data did not pass through _get_dataloader")
        self._batches += 1
        rng = np.random.default_rng([trl.args.seed, self._batches, 0])
        unchosen, chosen = np.split(rng.permutation(len(rows)), [math.ceil(UNCHOSEN * len(rows))])
        taken = {rows[place] for place in unchosen}
        for place in chosen:
            if (task := tasks[place] if tasks else ANY_TASK) is not None:
                rows[place] = self._choose(rows[place], task, taken, rng)
            taken.add(rows[place])

        rollout = self._generation.roll_out(own_inputs(trl, rows))
        scored = ~rollout.grouped_rewards[..., self._reward].isnan().all(1).numpy()
        varied = rollout.varies[:, self._reward].numpy()
        seen = np.array(rows)[scored]  # A row that the reward does not apply to keeps its full chance.
        self._counts[seen] = DISCOUNT * self._counts[seen] + np.column_stack([varied[scored], np.ones(len(seen))])
        figures = {"prompt_selection/frac_groups_with_signal": float(varied.mean())}
        figures["prompt_selection/frac_unchosen_with_signal"] = float(varied[unchosen].mean())
        typical = (unchosen[:, None] * size + np.arange(size)).flatten().tolist()
        return replace(rollout, figures=figures), [rollout.select(typical)]

    def state_dict(self) -> dict[str, Any]:
        own = {"reward": self._name, "batches": self._batches, "counts": torch.from_numpy(self._counts)}
        return versioned(own | self._more.state_dict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        rows = len(self._trl.train_dataset)
        if state:
            check_version(state, "The checkpoint's record of prompt_selection")
        if state and (state["reward"], len(state["counts"])) != (self._name, rows):
            self._warn("prompt_selection starts afresh, since the checkpoint's was for another reward or other rows.")
            state = {}
        self._counts = state["counts"].numpy() if state else np.zeros((rows, 2), np.float32)
        self._batches = state.get("batches", 0)
        self._more.load_state_dict(state)

    def _choose(self, row: int, task: str, taken: set[int], rng: np.random.Generator) -> int:
        for _ in range(MOST_DRAWS):
            varied, groups = self._counts[row].tolist()
            if row not in taken and rng.random() < (varied + PRIOR) / (groups + PRIOR):
                break
            row = self._more.next(task)
        return row
