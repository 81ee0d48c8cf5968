"""What is kept of each batch: the logged figures, TRL's table of completions, warnings and the reward log."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from ...runs import reward_log
from ...runs.warning_log import WarningLog
from ...targets.bounds import METRIC, Targets
from ..attach.adapter import RewardView
from ..attach.logs import Logs
from ..objectives import OBJECTIVES
from ..rollout import Placement, Rollout
from ..setup import Setup
from ..stages import Assignment
from .advice import Advisor, filtered_target_warning, shares_notice, small_batch_warning
from .groups import logged_groups
from .metrics import MetricWindow
from .tasks import TaskWindow


class Recorder:
    def __init__(self, trl: RewardView, setup: Setup) -> None:
        self._trl, self._setup = trl, setup
        self._windows = {mode: MetricWindow(setup.names) for mode in ("train", "eval")}
        self._tasks = {"train": TaskWindow(setup.names), "eval": TaskWindow(setup.names)}
        self.logs = Logs(trl)
        self.warnings = WarningLog(trl.args.output_dir, trl.accelerator.is_main_process)
        mixed, recorded = setup.options.task_column is not None, bool(setup.options.recorded_rollouts)
        filters = setup.options.dynamic_sampling and setup.sampling_reward is None and len(setup.names) > 1
        self.advisor = Advisor(setup.names, setup.estimator, mixed, recorded, filters and not setup.needs)
        if filters and setup.needs:
            self.warn(filtered_target_warning([setup.names[column] for column in setup.needs]))
        self._owes_shares = False
        self.batches = 0
        if warning := small_batch_warning(setup.estimator, trl.args.generation_batch_size // trl.num_generations):
            self.warn(warning)

    def announce_default(self) -> None:
        """A script that only changed its trainer's class has also changed its algorithm."""
        if self._trl.args.loss_type not in OBJECTIVES:
            self._owes_shares = len(self._setup.names) > 1
            self.warn(
                f"Rewards are combined by {self._setup.estimator.name}, which standardises each one, and not by TRL's "
                "plain sum. Pass estimator='reward_sum' for TRL's algorithm, or name an estimator to silence this."
            )

    def add(
        self, rollout: Rollout, sampled: Sequence[Rollout], weights: Tensor, credit: Assignment, targets: Targets
    ) -> None:
        trl, explanation = self._trl, credit.explanation
        whole = torch.ones_like(explanation.advantages, dtype=torch.bool)
        placement = rollout.placement or Placement(whole, torch.arange(whole.numel()))
        trained = rollout.select(placement.trained.tolist())
        self.logs.show(trained, explanation.advantages.flatten()[placement.trained].float().tolist())
        self.logs.add({**rollout.figures, **credit.figures})
        self._windows[trl.mode].add(sampled, explanation, weights, credit.by_turn, placement.real)
        self._tasks[trl.mode].add(trained.tasks, sampled)
        if not trl.training:
            return
        self.warnings.step = trl.state.global_step + 1
        if self._owes_shares and (
            notice := shares_notice(self._setup.names, self._setup.estimator, explanation, weights)
        ):
            self._owes_shares = False
            self.warn(notice)
        chosen = weights.clone()
        chosen[list(self._setup.needs)] = 0  # Targets have warnings of their own.
        for warning in self.advisor.observe(explanation, chosen, rollout.completions):
            self.warn(warning)
        self.batches += 1
        if self._keeps_log:
            when = {"step": trl.state.global_step + 1, "batch": self.batches}
            groups = logged_groups(self._setup, rollout, placement, weights, credit, targets)
            reward_log.append_groups(trl.args.output_dir, (when | group for group in groups))

    def logging(self, targets: Targets) -> AbstractContextManager[None]:
        """Within this, TRL logs our figures since the last log."""
        trl = self._trl
        figures = self._windows[trl.mode].flush(targets) | self._tasks[trl.mode].flush()
        if figures and targets and not trl.training:
            weights = self._setup.fixed_weights(trl.reward_weights)
            terms = [weight * figures[f"rewards/{name}/mean"] for name, weight in weights.items()]
            figures[METRIC] = sum(term for term in terms if not math.isnan(term))
        return self.logs.logging(figures)

    def rewind(self, step: int, batches: int) -> None:
        """Go back to where training is about to go on from."""
        self.batches, self.warnings.step = batches, step
        self._owes_shares &= not step
        if self._keeps_log and (aside := reward_log.rewind(self._trl.args.output_dir, step)) and not step:
            self.warn(f"The reward log of an earlier run in this folder was moved to {aside}.")

    def warn(self, message: str) -> None:
        self.warnings.warn(message)

    @property
    def _keeps_log(self) -> bool:
        return self._setup.options.log_rewards and self._trl.accelerator.is_main_process
