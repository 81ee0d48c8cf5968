"""Factors on the rewards' weights that change as training goes. A step is the number of optimizer steps done."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Annotated, Self, TypedDict

import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from .names import suggest
from .validation import Count, Number, Options, Whole

Step = Annotated[Whole, Field(ge=0)]


class Constant(Options):
    value: Number = 1.0

    def factor(self, step: int) -> float:
        return self.value


class Linear(Options):
    end_step: Step
    start: Number = 0.0
    end: Number = 1.0
    start_step: Step = 0

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.end_step <= self.start_step:
            raise ValueError(f"end_step must be at least {self.start_step + 1}, not {self.end_step}.")
        return self

    def factor(self, step: int) -> float:
        progress = min(max((step - self.start_step) / (self.end_step - self.start_step), 0), 1)
        return (1 - progress) * self.start + progress * self.end


class Stepwise(Options):
    """Each factor holds from its step on. Before the first, the factor is 1."""

    steps: dict[Step, Number]

    @field_validator("steps", mode="before")
    @classmethod
    def _has_steps(cls, steps: object) -> object:
        if not isinstance(steps, Mapping) or not steps:
            raise ValueError(f"'steps' must map steps to factors, such as {{0: 0.0, 100: 1.0}}, not {steps!r}.")
        return steps

    def factor(self, step: int) -> float:
        begun = [start for start in self.steps if start <= step]
        return self.steps[max(begun)] if begun else 1.0


class Curriculum(Options):
    """0 until the mean of the reward `after` over the last `window` batches reaches `threshold`, and 1 ever since."""

    after: str
    threshold: Number
    window: Count = 5


class _Recent(TypedDict):
    recent: list[float]
    passed: bool


Schedule = Constant | Linear | Stepwise | Curriculum
_TYPES: dict[str, type[Schedule]] = {kind.__name__.lower(): kind for kind in (Constant, Linear, Stepwise, Curriculum)}


def parse_schedule(spec: object, name: str, names: Sequence[str]) -> Schedule:
    if not isinstance(spec, Mapping) or "type" not in spec:
        raise ValueError(f"A schedule is a mapping with a 'type' ({', '.join(_TYPES)}), not {spec!r}.")
    options = dict(spec)
    if (kind := str(options.pop("type"))) not in _TYPES:
        raise ValueError(f"Unknown type {kind!r}. {suggest(kind, _TYPES)}")
    schedule = _TYPES[kind].parse(options)
    others = [other for other in names if other != name]
    if isinstance(schedule, Curriculum) and schedule.after not in others:
        raise ValueError(f"'after' must name another reward, not {schedule.after!r}. {suggest(schedule.after, others)}")
    return schedule


class WeightSchedules:
    def __init__(self, schedules: Mapping[int, Schedule], names: Sequence[str]) -> None:
        self._schedules, self._names = schedules, list(names)
        self._curricula = {names[column]: each for column, each in schedules.items() if isinstance(each, Curriculum)}
        self._progress: dict[str, _Recent] = {}
        self.load_state_dict({})

    def weights(self, base: Tensor, step: int) -> Tensor:
        weights = base.detach().cpu().double().clone()
        for column, schedule in self._schedules.items():
            name = self._names[column]
            weights[column] *= (
                self._progress[name]["passed"] if isinstance(schedule, Curriculum) else schedule.factor(step)
            )
        return weights

    def observe(self, rounds: list[Tensor]) -> None:
        for name, curriculum in self._curricula.items():
            mean = torch.cat(rounds)[..., self._names.index(curriculum.after)].double().nanmean()
            if not mean.isnan():
                progress = self._progress[name]
                recent = progress["recent"] = [*progress["recent"], mean.item()][-curriculum.window :]
                progress["passed"] |= len(recent) == curriculum.window and fmean(recent) >= curriculum.threshold

    def state_dict(self) -> dict[str, _Recent]:
        return self._progress

    def load_state_dict(self, state: Mapping[str, _Recent]) -> None:
        self._progress = {name: state.get(name) or _Recent(recent=[], passed=False) for name in self._curricula}
