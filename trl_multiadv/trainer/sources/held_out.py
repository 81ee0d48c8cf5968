"""Sample and score completions for a dataset, with no loss and no effect on training."""

from dataclasses import replace

from datasets import Dataset
from tqdm.auto import tqdm

from ...runs.completions import Scored
from ..attach.adapter import TRL
from ..attach.randomness import isolated_rng
from ..rollout import joined
from .generation import Generation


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

        parts = []
        self.active = True
        try:
            with trl.sampling_aside(greedy), isolated_rng(seed, accelerator.device):
                trl.model.eval()
                for start in tqdm(range(0, len(rows), size), label, leave=False, disable=hidden):
                    real = rows[start : start + size]
                    padded = real + real[-1:] * (-len(real) % accelerator.num_processes)
                    rollout = self._generation.roll_out([dataset[row] for row in padded[trl.own_rows(len(padded))]])
                    parts.append(replace(rollout, batch={}).select(list(range(len(real)))))
        finally:
            self.active = False
        whole, starts = joined(parts), range(0, len(rows), generations)
        rewards, lengths, truncated = (
            each.unflatten(0, (-1, generations)) for each in (whole.rewards, whole.lengths, whole.truncated)
        )
        completions = [list(whole.completions[start : start + generations]) for start in starts]
        return Scored(list(trl.reward_names), rewards, lengths, truncated, completions, whole.turn_rewards)
