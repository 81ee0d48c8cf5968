"""Drive the Trainer's own loop: measure the starting model, validate, and add steps for as long as the plan asks."""

import logging
from collections.abc import Mapping
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from ...targets.bounds import KL, SIDES
from ...targets.controller import Aim
from ...targets.plan import AIM, Plan
from ...targets.summary import describe
from ...targets.validation import Validation
from ..attach.adapter import TRL
from ..pipeline import Pipeline
from ..setup import Setup
from .validator import Validator

ERRORS = 2.33  # The test's margin in standard errors, as training estimates it before the first validation.

logger = logging.getLogger(__name__)


class Ensure(TrainerCallback):
    """Every rank sees the same scores, so all decide alike. `lack` says why there are no validation prompts."""

    def __init__(self, trl: TRL, setup: Setup, pipeline: Pipeline, validator: Validator, lack: str) -> None:
        self._trl, self._setup, self._pipeline, self._control = trl, setup, pipeline, pipeline.control
        self.validator, self._lack, self._plan = validator, lack, Plan()
        self._on = setup.options.ensures and not lack
        self._was_on = True  # In the checkpoint's run.
        self._rate: float | None = None
        self._latest: tuple[int, Validation] | None = None
        self.outcome: dict[str, Any] | None = None

    def most_steps(self, own: int, done: int) -> int:
        """The last step that this run may reach, given its own number and the steps of its checkpoint."""
        if not self._on or self._plan.own_steps != own:
            self._plan = Plan(own_steps=own)
        if not self._on:
            return own
        return done if self._plan.finished else max(own + self._budget, self._plan.last_step)

    def logged(self) -> dict[str, float]:
        rate = self._control.steerer.rate if self._control.steerer else self._rate
        return {} if rate is None else {"learning_rate": rate}

    def on_train_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        setup, validator, warn = self._setup, self.validator, self._pipeline.record.warn
        relative = {setup.names[column] for column, need in setup.needs.items() if need.is_relative}
        if relative and not state.global_step:
            with self._pipeline.generation.judges.scoring_as("start"):
                validator.measure_start()
        if unknown := sorted(relative - validator.starts.keys()):
            cause = "the checkpoint does not hold it" if state.global_step else "the starting model got no such reward"
            raise ValueError(f"The target on {unknown[0]!r} depends on `start`, but {cause}. Give a number.")
        self._control.targets, self._latest = setup.targets(validator.starts, validator.tolerances), None
        if setup.options.ensures and self._lack:
            warn(f"The targets cannot be shown to be met. {self._lack}")
        if not self._on:
            return
        if state.global_step and not self._was_on:
            warn(
                "The checkpoint's run had no ensure_targets. If it trained on the validation prompts, they flatter it."
            )
        self._take_aim()
        state.max_steps = max(self._plan.last_step, state.global_step)

    def on_step_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._rate = None
        if self._on and (legs := self._plan.legs):
            groups: list[dict[str, float]] = self._trl.optimizer.param_groups
            for group in groups:
                own = group.get("initial_lr", self._trl.args.learning_rate)
                group["lr"] = own * legs[-1].rate_at(state.global_step)
            self._rate = groups[0]["lr"]

    def on_step_end(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        plan, step, targets = self._plan, state.global_step, self._control.targets
        if not self._on or not (plan.corrects_at(step) or step >= plan.last_step):
            return
        plan.correct(step, found := self._validate(step), targets)
        self._control.steering.correct({name: mean.value for name, mean in found.means.items()})
        self._take_aim()
        if step < plan.last_step:
            return
        trained = {name: each for name, each in targets.items() if name in (KL, *self._control.directions.extremes)}
        control.should_training_stop = not plan.goes_on(step, found, trained, plan.own_steps + self._budget - step)
        state.max_steps = plan.last_step
        if not plan.finished and self._trl.accelerator.is_main_process:
            logger.warning(
                "The validation prompts do not show the targets met. Training on to step %d.", plan.last_step
            )

    def on_train_end(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if not self._setup.options.ensures:
            return
        step = model_step = state.global_step
        if self._trl.args.load_best_model_at_end and state.best_model_checkpoint:
            model_step = state.best_global_step or step
        found = self._validate(model_step) if self._on else Validation({}, 0.0)
        self.outcome = self._plan.outcome(found, self._control.targets, step, model_step)
        self.outcome |= {"remedy": self._lack} if self._lack else {}
        if self._on and not self.outcome["met"]:
            self._pipeline.record.warn(describe(self.outcome))

    def state_dict(self) -> dict[str, Any]:
        return {**self._plan.model_dump(mode="json"), **self.validator.state_dict(), "on": self._on}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # A release stored the model that it had `chosen`, and measured `starts` wherever it ensured targets.
        self._plan, self.outcome = Plan.model_validate({"finished": bool(state.get("chosen")), **state}), None
        self._was_on = state.get("on", bool(state.get("starts")))
        self.validator.load_state_dict(state)

    @property
    def _budget(self) -> int:
        given = self._setup.options.ensure_targets_steps
        return self._plan.own_steps if given is None else given

    def _validate(self, step: int) -> Validation:
        if self._latest is None or self._latest[0] != step:
            self._latest = step, self.validator.validate(self._control.directions.extremes)
        return self._latest[1]

    def _take_aim(self) -> None:
        validator, prompts = self.validator, len(self.validator.rows or ())
        # A default tolerance is twice the margin of the paired test, which no training batch can estimate.
        paired = {name: dict.fromkeys(SIDES, AIM * each / 2) for name, each in validator.tolerances.items()}
        measured, further = paired | self._plan.margins, dict(self._plan.further)
        self._control.aim = Aim(ERRORS, prompts, validator.generations(prompts), measured, further)
