"""Sample and score completions for a dataset, with no loss and no effect on training."""

from typing import NamedTuple

import torch
from datasets import Dataset
from torch import Tensor
from tqdm.auto import tqdm

from .adapter import TRL
from .randomness import isolated_rng
from .sources.generation import Generation


class Scored(NamedTuple):
    names: list[str]
    rewards: Tensor  # [prompts, generations, rewards], NaN for missing
    lengths: Tensor  # [prompts, generations]
    truncated: Tensor  # [prompts, generations]
    completions: list[list[object]]  # [prompts][generations]: text or messages, as in TRL's table
    turn_rewards: list[Tensor]  # As in a rollout.


class HeldOut:
    def __init__(self, trl: TRL, generation: Generation) -> None:
        self._trl, self._generation = trl, generation
        self.active = False

    def score(self, dataset: Dataset, generations: int, greedy: bool, seed: int) -> Scored:
        trl = self._trl
        args, accelerator = trl.args, trl.accelerator
        rows = [index for index in range(len(dataset)) for _ in range(generations)]
        # A training batch is known to fit in memory while generating.
        size = max(args.generation_batch_size, args.per_device_eval_batch_size * accelerator.num_processes)
        label, hidden = "Greedy" if greedy else "Sampling", args.disable_tqdm or not accelerator.is_main_process

        parts, turns = [], []
        self.active = True
        try:
            with trl.sampling_aside(greedy), isolated_rng(seed, accelerator.device):
                trl.model.eval()
                for start in tqdm(range(0, len(rows), size), label, leave=False, disable=hidden):
                    real = rows[start : start + size]
                    padded = real + real[-1:] * (-len(real) % accelerator.num_processes)
                    rollout = self._generation.roll_out([dataset[row] for row in padded[trl.own_rows(len(padded))]])
                    parts.append([each[: len(real)] for each in (rollout.rewards, rollout.lengths, rollout.truncated)])
                    turns += rollout.turn_rewards[: len(real)]
                texts = list(trl.table["completion"])
        finally:
            self.active = False
        shape = len(dataset), generations
        rewards, lengths, truncated = (torch.cat(column).unflatten(0, shape) for column in zip(*parts, strict=True))
        completions = [texts[start : start + generations] for start in range(0, len(rows), generations)]
        return Scored(list(trl.reward_names), rewards, lengths, truncated, completions, turns)
