"""The batches of the Trainer's own evaluation, with the padding of the last one kept out of the figures."""

from collections.abc import Sized
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from datasets import Dataset
from torch import Tensor

from ..adapter import TRL
from ..randomness import isolated_rng
from ..rollout import Inputs, Rollout, written
from ..vllm_engine import expire_weights
from .generation import Generation

# TRL logs these as a mean over one batch's tokens.
_PER_TOKEN = ("entropy", "kl")


class Evaluation:
    def __init__(self, trl: TRL, generation: Generation) -> None:
        self._trl, self._generation = trl, generation
        self._rows_left = 0
        self._tokens: list[int] = []

    def randomness(self) -> AbstractContextManager[None]:
        trl = self._trl
        if trl.is_in_train and trl.args.eval_strategy == "epoch" and trl.args.save_strategy == "steps":
            # This evaluation can fall just after a checkpoint, where a resumed run would not repeat its random draws.
            return isolated_rng(trl.args.seed + trl.state.global_step, trl.device)
        return nullcontext()

    def begin(self, dataset: Dataset | str | None) -> None:
        trl = self._trl
        expire_weights(trl)  # A callback or the caller may have changed them since the last generation.
        processes, size, batch = trl.accelerator.num_processes, trl.num_generations_eval, trl.args
        if batch.per_device_eval_batch_size * processes % size:
            raise ValueError(
                f"per_device_eval_batch_size ({batch.per_device_eval_batch_size}) times {processes} process(es) "
                f"must be a multiple of num_generations_eval ({size}), so that a batch holds whole groups."
            )
        rows = (
            trl.eval_dataset[dataset] if isinstance(dataset, str) else trl.eval_dataset if dataset is None else dataset
        )
        # Only with several processes does Accelerate pad, with whole groups from the start of the dataset.
        if processes > 1 and rows is not None:
            self._rows_left = size * (len(rows) if isinstance(rows, Sized) else sum(1 for _ in rows))

    def rollouts(self, inputs: Inputs, weights: Tensor) -> tuple[Rollout, list[Rollout]]:
        """Cut the padding from the gathered scores, and mask it in this rank's batch."""
        rollout = self._generation.roll_out(inputs)
        batch, total = rollout.batch, len(rollout.rewards)
        real = min(total, self._rows_left or total)
        self._rows_left = max(self._rows_left - real, 0)
        if real < total:
            first: int = rollout.rows.start
            batch["completion_mask"][max(real - first, 0) :] = 0
            batch["num_items_in_batch"] = self._trl.gather(written(batch).sum()).sum()
        self._tokens.append(int(batch["num_items_in_batch"]))
        rewards, lengths, truncated = rollout.rewards[:real], rollout.lengths[:real], rollout.truncated[:real]
        rollout = replace(rollout, rewards=rewards, lengths=lengths, truncated=truncated)
        rollout = replace(rollout, turn_rewards=rollout.turn_rewards[:real], tasks=rollout.tasks[:real])
        return rollout, [rollout]

    def weigh_by_tokens(self) -> None:
        """Turn TRL's means per batch into one mean over all tokens."""
        tokens, self._tokens, metrics = self._tokens, [], self._trl.metrics["eval"]
        for name in _PER_TOKEN:
            if sum(tokens) and len(metrics.get(name, ())) == len(tokens):
                metrics[name] = [sum(m * n for m, n in zip(metrics[name], tokens, strict=True)) / sum(tokens)]
