"""Score the trainer's model, or a blend of its snapshots, on the validation prompts."""

from pathlib import Path

import numpy as np

from ..attach.adapter import TRL
from ..options.setup import Setup
from ..sources.held_out import HeldOut
from .blend import Mix
from .snapshots import Snapshots
from .validation import sample_of, values_of
from .verdict import Verdict


class Judge(Snapshots):
    def __init__(self, trl: TRL, setup: Setup, held_out: HeldOut, folder: Path) -> None:
        super().__init__(trl, folder)
        self._setup, self._held_out = setup, held_out

    def values(self) -> dict[str, np.ndarray]:
        """Every model gets the same random draws, which are not those of the held-out prompts."""
        trl, options = self._trl, self._setup.options
        apart = options.ensure_targets or options.validation_size
        rows = trl.eval_dataset if apart and not isinstance(trl.eval_dataset, dict) else sample_of(trl.train_dataset)
        scored = self._held_out.score(rows, trl.num_generations_eval, False, (trl.args.seed + 2**16) % 2**31)
        return values_of(scored, rows, self._setup)

    def verdict(self, values: dict[str, np.ndarray]) -> Verdict:
        return Verdict.of(values, self._setup.fixed_weights(self._trl.reward_weights))

    def judge(self, mix: Mix) -> Verdict:
        self.load(mix)
        return self.verdict(self.values())
