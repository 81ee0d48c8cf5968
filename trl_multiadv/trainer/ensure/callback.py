"""Drive the Trainer's own loop: measure the starting model, and add steps for as long as the plan asks."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.optim import Optimizer
from transformers import TrainerCallback, TrainerControl, TrainerState

from ...runs.checkpoints import SNAPSHOTS
from ...targets.controller import Aim
from ...targets.outcome import outcome_of
from ...targets.plan import CAUTIOUS_INTEGRAL, START, Plan, PlanState
from ...targets.summary import describe
from ...targets.validation import check_size
from ..attach.adapter import TRL
from ..pipeline import Pipeline
from ..setup import Setup
from ..sources.held_out import HeldOut
from .validator import Validator

AIM = 0.5  # Standard errors of the validation prompts. A near miss is cheaper to mend than an overshoot is.

logger = logging.getLogger(__name__)


class Ensure(TrainerCallback):
    """Every rank sees the same scores, so all decide alike."""

    def __init__(self, trl: TRL, setup: Setup, pipeline: Pipeline, held_out: HeldOut) -> None:
        self._trl, self._setup, self._pipeline = trl, setup, pipeline
        self.validator = Validator(trl, setup, held_out, Path(trl.args.output_dir) / SNAPSHOTS)
        self._plan = Plan(self.validator)
        self._on = setup.options.ensure_targets and bool(pipeline.targets)
        self.starts: Mapping[str, float] = {}
        self._rate: float | None = None
        if setup.options.ensure_targets and not self._on:
            pipeline.record.warn("ensure_targets has nothing to ensure, since no reward has a target.")

    @property
    def outcome(self) -> dict[str, Any] | None:
        return outcome_of(self._plan, self._pipeline.targets) if self._on else None

    def most_steps(self, own: int, done: int) -> int:
        """The last step that this run may reach, given its own number and the steps of its checkpoint."""
        progress = self._plan.progress
        if not self._on or progress.own_steps != own:
            starts = {name: each for name, each in progress.verdicts.items() if name == START}
            progress = self._plan.progress = PlanState(own_steps=own, verdicts=starts)
        if not self._on:
            return own
        return done if progress.chosen else max(own + self._budget, self._plan.last_step)

    def logged(self) -> dict[str, float]:
        return {} if self._rate is None else {"learning_rate": self._rate}

    def on_train_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        setup, progress = self._setup, self._plan.progress
        relative = {setup.names[column] for column, need in setup.needs.items() if need.is_relative}
        values = {}
        if not state.global_step and (self._on or relative):
            with self._pipeline.generation.judges.scoring_as("start"):
                values = self.validator.values()
            verdict = progress.verdicts[START] = self.validator.summarise(values)
            self.start_from({name: figure.mean for name, figure in verdict.figures.items()})
        if unknown := sorted(relative - self.starts.keys()):
            cause = "the checkpoint does not hold it" if state.global_step else "the starting model got no such reward"
            raise ValueError(f"The target on {unknown[0]!r} depends on `start`, but {cause}. Give a number.")
        if not self._on:
            return
        if not state.global_step:
            for name in (setup.names[column] for column in setup.needs):
                if warning := check_size(name, self._pipeline.targets[name], values[name]):
                    self._pipeline.record.warn(warning)
            self.validator.clear()
            self.validator.save(START)
        elif not self.starts:
            self._pipeline.record.warn(
                "The checkpoint's run had no ensure_targets. If it trained on the validation prompts, they flatter it."
            )
        self._take_aim()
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
            self.validator.save(str(state.global_step))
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
        self.validator.clear()

    def state_dict(self) -> dict[str, Any]:
        return {**self._plan.state_dict(), "starts": self.starts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._plan.load_state_dict(state)
        self.start_from(state.get("starts", {}))

    def start_from(self, starts: Mapping[str, float]) -> None:
        """`starts` holds the starting model's means."""
        self.starts, self._pipeline.targets = starts, self._setup.targets(starts)

    def _take_aim(self) -> None:
        trl, further = self._trl, dict(self._plan.progress.further)
        self._pipeline.aim = Aim(AIM, len(trl.eval_dataset), trl.num_generations_eval, further)

    @property
    def _budget(self) -> int:
        given = self._setup.options.ensure_targets_steps
        return self._plan.progress.own_steps if given is None else given

    def _decide(self, state: TrainerState, budget: int) -> bool:
        """Whether training goes on."""
        step, progress = state.global_step, self._plan.progress
        leg = self._plan.decide(step, self._pipeline.targets, progress.own_steps + budget - step)
        progress.steps = step
        self._take_aim()
        if leg is None:
            return False
        if leg.restarts:
            self._pipeline.controller.lean(leg.restarts, CAUTIOUS_INTEGRAL)
            self._trl.micro_batches = None  # Another model wrote what is left of the batch.
        if self._trl.accelerator.is_main_process:
            what = "a more cautious model from the start" if leg.restarts else "on at a tighter aim"
            logger.warning(
                "The validation prompts do not show the targets met. Training %s, to step %d.", what, leg.last
            )
        state.max_steps = leg.last
        return True
