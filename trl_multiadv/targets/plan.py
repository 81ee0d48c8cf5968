"""What to do when a stretch of training ends: hand a model over, or train on. The cheapest means come first."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import BaseModel

from .blend import Candidate, Mix, blend
from .bounds import Targets
from .validation import Validation

START = "start"
EARLIER = (0.75, 0.5)  # Snapshots are kept at these shares of the run's own steps.
AFFORDABLE = 0.05  # A loss in the other rewards, in their standard deviations, that is not worth more steps.
REPAIR_STEPS, REPAIR_RATE = 0.15, 0.5  # Shares of the run's own steps and learning rate.
CAUTIOUS_STEPS, CAUTIOUS_INTEGRAL = 0.55, 3.0
PROGRESS = 0.6  # Steps that leave more than this share of the miss show that the model has stopped moving.
MOST_LEGS = 8

How = Literal["trained", "snapshot", "more_steps", "cautious_run", "blend", "closest"]


class Models(Protocol):
    def save(self, name: str) -> None: ...

    def has(self, name: str) -> bool: ...

    def load(self, mix: Mix) -> None: ...

    def validate(self, mix: Mix) -> Validation:
        """Load it, and score it on the validation prompts."""


class Leg(NamedTuple):
    """Further steps, over which the learning rate falls from `rate` times the run's own to 0."""

    first: int
    last: int
    rate: float
    restarts: dict[str, str]  # If it begins again from the starting model, the side of each target to lean on.

    def rate_at(self, step: int) -> float:
        return self.rate * (self.last - step) / (self.last - self.first)


class PlanState(BaseModel):
    """All that a checkpoint needs. A snapshot is named after its step."""

    own_steps: int = 0
    steps: int = 0  # At the last decision.
    verdicts: dict[str, Validation] = {}
    legs: list[Leg] = []
    further: dict[str, float] = {}  # How far each aim has been moved.
    best: Candidate | None = None  # Of those that pass.
    chosen: Candidate | None = None


class Plan:
    def __init__(self, models: Models) -> None:
        self._models, self.progress = models, PlanState()

    @property
    def last_step(self) -> int:
        return self.progress.legs[-1].last if self.progress.legs else self.progress.own_steps

    def keeps(self, step: int) -> bool:
        return step in self._earlier and not self.progress.legs

    def decide(self, step: int, targets: Targets, steps_left: int) -> Leg | None:
        """The next leg, with its first weights loaded. Without one, the model to hand over is loaded."""
        progress, own = self.progress, str(self.progress.own_steps)
        self._models.save(str(step))
        progress.verdicts.pop(str(step), None)
        latest = self._candidate(str(step))
        bold = self._candidate(own) if progress.legs and self._models.has(own) else latest
        cautious = [latest] if progress.legs else map(self._candidate, filter(self._models.has, self._snapshots))
        if progress.best and progress.best.verdict.misses(targets):  # A resumed run has other bounds.
            progress.best = None
        if not bold.verdict.misses(targets):
            self._choose(bold)
            return None
        if found := next((each for each in cautious if not each.verdict.misses(targets)), None):
            if found.verdict.score < bold.verdict.score:
                found = blend(found, bold, targets, self._models.validate)
            if progress.best is None or found.verdict.score > progress.best.verdict.score:
                progress.best = found
            if progress.legs or found.verdict.score >= bold.verdict.score - AFFORDABLE * bold.verdict.spread:
                self._choose(progress.best)
                return None
        if steps_left <= 0:
            kept = [self._candidate(name) for name in progress.verdicts if self._models.has(name)]
            self._choose(progress.best or min(kept, key=lambda each: each.verdict.distance(targets)))
            return None
        progress.legs.append(leg := self._next_leg(step, latest.verdict, targets, steps_left))
        self._models.load({START if leg.restarts else str(step): 1.0})
        return leg

    def how(self, targets: Targets) -> How:
        progress, chosen = self.progress, self.progress.chosen
        if chosen is None or chosen.verdict.misses(targets):
            return "closest"
        if len(chosen.mix) > 1:
            return "blend"
        step = 0 if START in chosen.mix else int(min(chosen.mix))
        if step <= progress.own_steps:
            return "trained" if step == progress.own_steps else "snapshot"
        return "cautious_run" if any(leg.restarts and leg.last <= step for leg in progress.legs) else "more_steps"

    def state_dict(self) -> dict[str, Any]:
        return self.progress.model_dump(mode="json")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.progress = PlanState.model_validate(state)

    def _next_leg(self, step: int, verdict: Validation, targets: Targets, steps_left: int) -> Leg:
        progress, misses = self.progress, verdict.misses(targets)
        for name, (_, shortfall) in misses.items():
            progress.further[name] = progress.further.get(name, 0.0) + shortfall
        restarts = {}
        # Starting again is tried once, and only if other rewards may have pulled the model across a bound.
        may_restart = verdict.spread and self._models.has(START) and not any(leg.restarts for leg in progress.legs)
        if progress.legs and may_restart:
            before = progress.verdicts.get(str(progress.legs[-1].first), verdict)
            stuck = verdict.distance(targets) > PROGRESS * before.distance(targets)
            if stuck and steps_left >= CAUTIOUS_STEPS * progress.own_steps:
                restarts = {name: side for name, (side, _) in misses.items()}
        share = CAUTIOUS_STEPS if restarts else REPAIR_STEPS
        steps = max(share * progress.own_steps, math.ceil(steps_left / max(MOST_LEGS - len(progress.legs), 1)))
        return Leg(step, step + min(max(round(steps), 1), steps_left), 1.0 if restarts else REPAIR_RATE, restarts)

    def _candidate(self, name: str) -> Candidate:
        if name not in self.progress.verdicts:
            self.progress.verdicts[name] = self._models.validate({name: 1.0})
        return Candidate({name: 1.0}, self.progress.verdicts[name])

    def _choose(self, candidate: Candidate) -> None:
        self.progress.chosen = candidate
        self._models.load(candidate.mix)

    @property
    def _earlier(self) -> list[int]:
        return [step for share in EARLIER if (step := int(share * self.progress.own_steps))]

    @property
    def _snapshots(self) -> list[str]:
        return [*map(str, self._earlier), START]
