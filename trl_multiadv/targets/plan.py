"""When to validate a run, how each validation corrects its aim, and whether it needs further steps."""

from typing import Any, NamedTuple

from pydantic import BaseModel, field_validator

from .bounds import KL, Targets
from .validation import Validation

CORRECTIONS = (0.7, 0.85)  # Shares of the run's own steps.
FEWEST_STEPS = 10  # A shorter run is validated only at its end.
# In margins of the test. Aiming at the margin itself would fail half of the time.
AIM, LATER_AIM = 1.4, 1.6
LEG_STEPS, SHORTEST_LEG, LEG_RATE = 0.1, 3, 0.4  # The shares are of the run's own steps and learning rate.
PATIENCE = 5  # Legs in a row that bring no missed target nearer.


class Leg(NamedTuple):
    """Further steps, over which the learning rate falls from `rate` times the run's own to 0."""

    first: int
    last: int
    rate: float

    def rate_at(self, step: int) -> float:
        return self.rate * (self.last - step) / (self.last - self.first)


class Plan(BaseModel):
    """All of it goes into checkpoints."""

    own_steps: int = 0
    legs: list[Leg] = []
    finished: bool = False
    margins: dict[str, dict[str, float]] = {}  # By target and side: how far inside the bound to aim.
    further: dict[str, float] = {}  # The misses so far, for a controller that cannot be told the true mean.
    nearest: dict[str, float] = {}
    stalled: int = 0
    trained: dict[str, float] = {}  # The means after the run's own steps.

    @field_validator("legs", mode="before")
    @classmethod
    def _as_stored(cls, legs: list[list[object]]) -> list[list[object]]:
        return [leg[: len(Leg._fields)] for leg in legs]  # A release stored a fourth field.

    @property
    def last_step(self) -> int:
        return self.legs[-1].last if self.legs else self.own_steps

    def corrects_at(self, step: int) -> bool:
        return self.own_steps >= FEWEST_STEPS and step in (int(share * self.own_steps) for share in CORRECTIONS)

    def correct(self, step: int, found: Validation, targets: Targets) -> None:
        factor = AIM if step < self.own_steps else LATER_AIM
        for name in targets.keys() & found.means.keys():
            mean, target = found.means[name], targets[name]
            # Nothing lies beyond a flawless model, and no margin is worth paying for that cannot show the target.
            room = max(-target.gap(each) for each in mean.outcomes) if len(mean.outcomes) == 2 else 0.0
            most = 0.0 if found.too_small(name, target) else room if room > 0 else float("inf")
            self.margins[name] = {side: min(factor * mean.margin(side), most) for side in target.shortfalls(0)}
        for name, shortfall in found.misses(targets).items():
            if name in found.means and not found.too_small(name, targets[name]):
                self.further[name] = self.further.get(name, 0.0) + shortfall

    def goes_on(self, step: int, found: Validation, targets: Targets, steps_left: int) -> bool:
        """At the end of the run or of a leg. `targets` are those that training can move."""
        self.trained = self.trained or {name: mean.value for name, mean in found.means.items()}
        misses = found.misses(targets)
        misses = {n: gap for n, gap in misses.items() if n in found.means and not found.too_small(n, targets[n])}
        nearer = {name: gap for name, gap in misses.items() if gap < self.nearest.get(name, float("inf"))}
        self.nearest, self.stalled = self.nearest | nearer, 0 if nearer else self.stalled + 1
        self.finished = not misses or steps_left <= 0 or self.stalled >= PATIENCE
        if not self.finished:
            steps = min(max(round(LEG_STEPS * self.own_steps), SHORTEST_LEG), steps_left)
            self.legs.append(Leg(step, step + steps, LEG_RATE))
        return not self.finished

    def outcome(self, found: Validation, targets: Targets, step: int, model_step: int) -> dict[str, Any]:
        """As results.json holds it. `model_step` is that of the weights, which may be the best checkpoint's."""
        missed, means = list(found.misses(targets)), {name: mean.value for name, mean in found.means.items()}
        how = "snapshot" if model_step < step else "more_steps" if step > self.own_steps else "trained"
        return {
            "met": not missed,
            "how": how,
            "extra_steps": max(step - self.own_steps, 0),
            "missed": missed,
            "snapshots": {str(model_step): 1.0},
            "validation": {name: means[name] for name in targets if name in means},
            "cost": {n: mean - self.trained.get(n, mean) for n, mean in means.items() if n not in (*targets, KL)},
            **({"remedy": " ".join(_remedy(name, found, targets) for name in missed)} if missed else {}),
        }


def _remedy(name: str, found: Validation, targets: Targets) -> str:
    if name not in found.means:
        return f"Fewer than two validation prompts have a value for {name!r}."
    target = targets[name]
    mean = found.too_small(name, target) or found.means[name]
    if target.gap(mean.value) > 0:
        return f"{name!r} misses its bound ({target}): loosen it, or train longer or at a higher learning rate."
    if (needed := mean.prompts_needed(target)) is None:
        return f"No sample can show that {name!r} is {target}: leave some room."
    return f"Showing that {name!r} is {target} takes about {needed} validation prompts, not {mean.prompts}."
