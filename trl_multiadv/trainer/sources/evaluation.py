"""The batches of the Trainer's own evaluation, with the padding of the last one kept out of the figures."""

from collections.abc import Sized
from contextlib import AbstractContextManager, nullcontext

from datasets import Dataset
from torch import Tensor

from ...randomness import isolated_rng
from ..attach.adapter import SamplingView
from ..attach.vllm_engine import expire_weights
from ..rollout import Inputs, Rollout, written
from .generation import Generation
from .judges import Role


class Evaluation:
    def __init__(self, trl: SamplingView, generation: Generation) -> None:
        self._trl, self._generation = trl, generation
        self._rows_left = 0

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
        trl, judges = self._trl, self._generation.judges
        role: Role = "challenger" if trl.state.global_step else "start"
        with judges.scoring_as(role), judges.held_out(0, trl.num_generations_eval):
            rollout = self._generation.roll_out(inputs)
        batch, total = rollout.batch, len(rollout.rewards)
        real = min(total, self._rows_left or total)
        self._rows_left = max(self._rows_left - real, 0)
        if real < total:
            first: int = rollout.rows.start
            batch["completion_mask"][max(real - first, 0) :] = 0
            batch["num_items_in_batch"] = self._trl.gather(written(batch).sum()).sum()
        rollout = rollout.select(list(range(real)))
        return rollout, [rollout]
