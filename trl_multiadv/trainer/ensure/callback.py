"""Drive the Trainer's own loop: measure the starting model, and add steps for as long as the plan asks."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.optim import Optimizer
from transformers import TrainerCallback, TrainerControl, TrainerState

from ...runs.checkpoints import SNAPSHOTS
from ...runs.ensured import describe
from ...weights.targets import Aim
from ..attach.adapter import TRL
from ..options.setup import Setup
from ..pipeline import Pipeline
from ..sources.held_out import HeldOut
from .judge import Judge
from .outcome import outcome_of
from .plan import CAUTIOUS_INTEGRAL, START, Plan, Progress
from .verdict import check_size

AIM = 0.5  # Standard errors of the validation prompts. A near miss is cheaper to mend than an overshoot is.

logger = logging.getLogger(__name__)


class Ensure(TrainerCallback):
    """Every rank sees the same scores, so all decide alike."""

    def __init__(self, trl: TRL, setup: Setup, pipeline: Pipeline, held_out: HeldOut) -> None:
        self._trl, self._setup, self._pipeline = trl, setup, pipeline
        self.judge = Judge(trl, setup, held_out, Path(trl.args.output_dir) / SNAPSHOTS)
        self._plan = Plan(self.judge)
        self._on = setup.options.ensure_targets and bool(setup.all_targets)
        self._rate: float | None = None
        if setup.options.ensure_targets and not self._on:
            pipeline.record.warn("ensure_targets has nothing to ensure, since no reward has a target.")

    @property
    def outcome(self) -> dict[str, Any] | None:
        return outcome_of(self._plan, self._setup.all_targets) if self._on else None

    def most_steps(self, own: int, done: int) -> int:
        """The last step that this run may reach, given its own number and the steps of its checkpoint."""
        progress = self._plan.progress
        if not self._on or progress.own_steps != own:
            starts = {name: each for name, each in progress.verdicts.items() if name == START}
            progress = self._plan.progress = Progress(own_steps=own, verdicts=starts)
        if not self._on:
            return own
        return done if progress.chosen else max(own + self._budget, self._plan.last_step)

    def logged(self) -> dict[str, float]:
        return {} if self._rate is None else {"learning_rate": self._rate}

    def on_train_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        trl, setup, progress = self._trl, self._setup, self._plan.progress
        relative = {setup.names[column] for column, need in setup.needs.items() if need.is_relative}
        values = {}
        if not state.global_step and (self._on or relative):
            with self._pipeline.generation.judges.scoring_as("start"):
                values = self.judge.values()
            verdict = progress.verdicts[START] = self.judge.verdict(values)
            setup.resolve({name: figure.mean for name, figure in verdict.figures.items()})
        if unknown := sorted(relative - setup.starts.keys()):
            cause = "the checkpoint does not hold it" if state.global_step else "the starting model got no such reward"
            raise ValueError(f"The target on {unknown[0]!r} depends on `start`, but {cause}. Give a number.")
        if not self._on:
            return
        if not state.global_step:
            for name, target in setup.named_targets.items():
                if warning := check_size(name, target, values[name]):
                    self._pipeline.record.warn(warning)
            self.judge.clear()
            self.judge.save(START)
        elif not setup.starts:
            self._pipeline.record.warn(
                "The checkpoint's run had no ensure_targets. If it trained on the validation prompts, they flatter it."
            )
        self._pipeline.targets.aim = Aim(AIM, len(trl.eval_dataset), trl.num_generations_eval, progress.further)
        state.max_steps = max(self._plan.last_step, state.global_step)

    def on_step_begin(self, args: object, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._rate = None
        if self._on and (legs := self._plan.progress.legs):
            optimizer: Optimizer = kwargs["optimizer"]
            groups: list[dict[str, float]] = optimizer.param_groups
            for group in groups:
                own = group.get("initial_lr", self._trl.args.learning_rate)
                group["lr"] = own * legs[-1].rate_at(state.global_step)
            self._rate = groups[0]["lr"]

    def on_step_end(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self._on and self._plan.keeps(state.global_step):
            self.judge.save(str(state.global_step))
        if self._on and state.global_step >= self._plan.last_step:
            control.should_training_stop = not self._decide(state, self._budget)

    def on_train_end(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if not self._on:
            return
        if self._plan.progress.chosen is None:  # Another callback has stopped the run.
            self._plan.progress.own_steps = min(self._plan.progress.own_steps, state.global_step)
            self._decide(state, 0)
        if (outcome := self.outcome) and not outcome["met"]:
            self._pipeline.record.warn(describe(outcome))
        self.judge.clear()

    def state_dict(self) -> dict[str, Any]:
        return {**self._plan.state_dict(), "starts": self._setup.starts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._plan.load_state_dict(state)
        self._setup.resolve(state.get("starts", {}))

    @property
    def _budget(self) -> int:
        given = self._setup.options.ensure_targets_steps
        return self._plan.progress.own_steps if given is None else given

    def _decide(self, state: TrainerState, budget: int) -> bool:
        """Whether training goes on."""
        step, progress = state.global_step, self._plan.progress
        leg = self._plan.decide(step, self._setup.all_targets, progress.own_steps + budget - step)
        progress.steps = step
        if leg is None:
            return False
        if leg.restarts:
            self._pipeline.targets.lean(leg.restarts, CAUTIOUS_INTEGRAL)
            self._trl.micro_batches = None  # Another model wrote what is left of the batch.
        if self._trl.accelerator.is_main_process:
            what = "a more cautious model from the start" if leg.restarts else "on at a tighter aim"
            logger.warning(
                "The validation prompts do not show the targets met. Training %s, to step %d.", what, leg.last
            )
        state.max_steps = leg.last
        return True
