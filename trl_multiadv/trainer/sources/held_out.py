"""Sample and score completions for a dataset, with no loss and no effect on training."""

from dataclasses import replace

import torch
from datasets import Dataset
from torch import Tensor
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState

from ...randomness import isolated_rng
from ...runs.completions import Scored
from ..attach.adapter import SamplingView, dataset_from_rows
from ..rollout import Batch, joined, sequences, written
from .generation import Generation
from .judges import Judges, reasons_of


class HeldOut:
    def __init__(self, trl: SamplingView, generation: Generation, measures_kl: bool) -> None:
        self._trl, self._generation, self._measures_kl = trl, generation, measures_kl
        self.skips_logprobs = False

    def score(self, dataset: Dataset, generations: int, greedy: bool, seed: int) -> Scored:
        trl = self._trl
        args, accelerator = trl.args, trl.accelerator
        rows = [index for index in range(len(dataset)) for _ in range(generations)]
        # A training batch is known to fit in memory while generating.
        size = max(args.generation_batch_size, args.per_device_eval_batch_size * accelerator.num_processes)
        judges = self._generation.judges
        if judges.rankings and judges.role == "groups":
            size = args.generation_batch_size  # It holds whole groups.
        label, hidden = "Greedy" if greedy else "Sampling", args.disable_tqdm or not accelerator.is_main_process

        parts, sums, with_kl = [], [], self._measures_kl and not greedy
        self.skips_logprobs = not with_kl
        try:
            with trl.sampling_aside(greedy), isolated_rng(seed, accelerator.device):
                trl.model.eval()
                for start in tqdm(range(0, len(rows), size), label, leave=False, disable=hidden):
                    real = rows[start : start + size]
                    padded = real + real[-1:] * (-len(real) % accelerator.num_processes)
                    own = [dataset[row] for row in padded[trl.own_rows(len(padded))]]
                    with judges.held_out(start, generations, greedy):
                        rollout = self._generation.roll_out(own)
                    parts.append(replace(rollout, batch={}).select(list(range(len(real)))))
                    sums += [self._kl(rollout.batch)[: len(real)]] if with_kl else []
        finally:
            self.skips_logprobs = False
        whole, starts = joined(parts), range(0, len(rows), generations)
        rewards, lengths, truncated = (
            each.unflatten(0, (-1, generations)) for each in (whole.rewards, whole.lengths, whole.truncated)
        )
        completions = [list(whole.completions[start : start + generations]) for start in starts]
        kl = _per_token(*torch.cat(sums).T).view(-1, generations) if sums else None
        names = list(trl.reward_names)
        reasons = [reasons_of(whole, names, slice(start, start + generations)) for start in starts]
        return Scored(names, rewards, lengths, truncated, completions, whole.turn_rewards, kl, reasons)

    @torch.no_grad()
    def _kl(self, batch: Batch) -> Tensor:
        """[rows of all ranks, 2]: the sum of TRL's estimate of the KL over each row's tokens, and their number."""
        trl, mask = self._trl, written(batch)
        size = trl.args.per_device_eval_batch_size
        logps, _, _ = trl.logprobs(trl.model, *sequences(batch), mask.size(1), batch_size=size)
        gaps = ((batch["ref_per_token_logps"] - logps) * mask).float()
        return trl.gather(torch.stack([(gaps.expm1() - gaps).sum(1), mask.sum(1)], dim=1)).cpu().double()


class KeepRivals(TrainerCallback):
    """Samples the starting model on the Trainer's evaluation prompts, for a ranking to compare later models with."""

    def __init__(self, trl: SamplingView, held_out: HeldOut, judges: Judges, validates: bool) -> None:
        self._trl, self._held_out, self._judges, self._validates = trl, held_out, judges, validates

    def on_train_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        trl, sets = self._trl, self._trl.eval_dataset
        if state.global_step or sets is None:
            return
        if self._judges.has_rivals and self._validates:
            return  # Measuring the start has already sampled these prompts.
        with self._judges.scoring_as("unscored start"):
            for rows in sets.values() if isinstance(sets, dict) else [sets]:
                listed = rows if isinstance(rows, Dataset) else dataset_from_rows(list(rows))
                self._held_out.score(listed, trl.num_generations_eval, False, trl.args.seed)


def _per_token(sums: Tensor, tokens: Tensor) -> Tensor:
    """Values whose mean is Σ sums / Σ tokens, and whose variance gives that ratio's (the delta method)."""
    ratio = sums.sum() / tokens.sum().clamp(min=1)
    return ratio + (sums - ratio * tokens) / tokens.mean().clamp(min=1)
