"""A target on a reward's mean, as users state it and as figures report it."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from ..validation import Number, Options, refuse_unknown

KL = "kl"  # The name of `kl_at_most` among the targets.
METRIC = "reward_without_targets"
SIDES, SIGNS = {"+": "at_least", "-": "at_most"}, {"+": 1, "-": -1}  # By the sign of the weight that mends a miss.
ROUNDING = 1e-7  # Rewards pass through float32, which turns 0.7 into a little less.


class Target(Options):
    at_least: Number | None = None
    at_most: Number | None = None

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("Give at_least, at_most or both.")
        if self.width < 0:
            raise ValueError(f"at_least ({self.at_least:g}) is above at_most ({self.at_most:g}); no mean meets both.")
        return self

    @classmethod
    def of(cls, figures: Mapping[str, object]) -> Self:
        """The target in a stored entry, which may hold figures too. It has no bound while `start` is unmeasured."""
        bounds = {bound: figures[bound] for bound in cls.model_fields if figures.get(bound) is not None}
        return cls.parse(bounds) if bounds else cls.model_construct()

    def __str__(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        return " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)

    @property
    def width(self) -> float:
        return math.inf if self.at_least is None or self.at_most is None else self.at_most - self.at_least

    def shortfalls(self, mean: float) -> dict[str, float]:
        """How far `mean` is on the wrong side of each bound, by the sign of the weight that mends it."""
        bounds = (("+", self.at_least, 1), ("-", self.at_most, -1))
        return {side: sign * (bound - mean) for side, bound, sign in bounds if bound is not None}

    def gap(self, mean: float) -> float:
        """Positive where `mean` misses the target."""
        return max(self.shortfalls(mean).values(), default=-math.inf) - ROUNDING * abs(mean)

    def judge(self, estimate: Mapping[str, object]) -> dict[str, object]:
        """The bounds, an estimate of the mean, and whether that meets them."""
        mean = estimate.get("mean")
        met = self.gap(mean) <= 0 if isinstance(mean, float) and str(self) else None
        return {**self.model_dump(), **{key: estimate.get(key) for key in ("mean", "low", "high")}, "met": met}


Targets = Mapping[str, Target]


class OfStart(NamedTuple):
    """A multiple of the starting model's mean."""

    factor: float


Bound = float | OfStart | None


class Need(NamedTuple):
    """A target as it was stated."""

    at_least: Bound = None
    at_most: Bound = None
    tolerance: float | None = None  # It loosens the bounds that use `start`.

    @classmethod
    def by_task(cls, given: object) -> dict[str | None, "Need"]:
        """The need of each task that is named, and under None that of all rows together."""
        if not isinstance(given, Mapping):
            raise ValueError(f"A target is a mapping such as {{at_least: 0.95}} or {{at_most: 30}}, not {given!r}.")
        refuse_unknown(map(str, given), cls._fields)
        stated: dict[str | None, dict[str, object]] = {}
        for side, bound in ((side, given.get(side)) for side in SIDES.values()):
            for task, own in bound.items() if isinstance(bound, Mapping) else [(None, bound)] * (bound is not None):
                stated.setdefault(None if task is None else str(task), {})[side] = own
        tolerance = _Tolerance.parse({"tolerance": given.get("tolerance")}).tolerance
        needs = {task: cls._parse(bounds, tolerance) for task, bounds in (stated or {None: {}}).items()}
        if tolerance is not None and not any(need.is_relative for need in needs.values()):
            raise ValueError("A target's tolerance goes with a bound that uses `start`. Move the bound itself.")
        return needs

    @classmethod
    def _parse(cls, given: Mapping[str, object], tolerance: float | None) -> "Need":
        relative = {side: _of_start(side, text) for side, text in given.items() if "start" in str(text).lower()}
        numbers = {side: bound for side, bound in given.items() if side not in relative}
        if len(relative) == 2 and relative["at_least"] == relative["at_most"] and not tolerance:
            raise ValueError("at_least and at_most are the same multiple of `start`, which takes a `tolerance`.")
        plain: dict[str, Bound] = Target.parse(numbers).model_dump() if numbers or not relative else {}
        bounds = plain | relative
        return cls(bounds.get("at_least"), bounds.get("at_most"), tolerance)

    @property
    def is_relative(self) -> bool:
        return any(isinstance(bound, OfStart) for bound in self)

    @property
    def lacks_tolerance(self) -> bool:
        """Whether it is "no worse than the start", which noise alone would fail half of the time."""
        return self.tolerance is None and OfStart(1.0) in self

    def factors(self, start: float) -> dict[str, float]:
        """By side, what `start` is multiplied with. A factor below 1 lowers it, even if it is negative."""
        bounds = zip(SIDES, (self.at_least, self.at_most), strict=True)
        return {side: b.factor if start >= 0 else 2 - b.factor for side, b in bounds if isinstance(b, OfStart)}

    def target(self, start: float | None = None, tolerance: float = 0.0) -> Target:
        """In numbers. Without `start`, the starting model's mean, a target that depends on it has no bounds yet."""
        bounds = {"at_least": self.at_least, "at_most": self.at_most}
        if start is None:
            return Target.of({} if self.is_relative else bounds)
        for side, factor in self.factors(start).items():
            room = tolerance * (factor == 1) if self.tolerance is None else self.tolerance
            bounds[SIDES[side]] = factor * start - SIGNS[side] * room
        return Target.of(bounds)


class _Tolerance(Options):
    tolerance: Annotated[Number, Field(ge=0)] | None


def _of_start(side: str, text: object) -> OfStart:
    match = re.fullmatch(r"(?:(-?[\d.]+)\*)?start|start\*(-?[\d.]+)", "".join(str(text).lower().split()))
    with suppress(ValueError):
        if match:
            return OfStart(float(match[1] or match[2] or 1))
    raise ValueError(f"{side} must be a number, `start` or a multiple such as `0.7 * start`, not {text!r}.")
