"""A target on a reward's mean, as users state it and as figures report it."""

import math
from collections.abc import Mapping
from typing import Self

from pydantic import model_validator

from .validation import Number, Options

ROUNDING = 1e-7  # Rewards pass through float32, which turns 0.7 into a little less.


class Target(Options):
    at_least: Number | None = None
    at_most: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _says_which_way(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            raise ValueError(f"A target is a mapping such as {{at_least: 0.95}} or {{at_most: 30}}, not {given!r}.")
        return given

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("Give at_least, at_most or both.")
        if self.width < 0:
            raise ValueError(f"at_least ({self.at_least:g}) is above at_most ({self.at_most:g}); no mean meets both.")
        return self

    @classmethod
    def of(cls, figures: Mapping[str, object]) -> Self:
        """The target in a stored entry, which may hold figures too."""
        return cls.parse({bound: figures.get(bound) for bound in cls.model_fields})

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
        return max(self.shortfalls(mean).values()) - ROUNDING * abs(mean)

    def judge(self, estimate: Mapping[str, object]) -> dict[str, object]:
        """The bounds, an estimate of the mean, and whether that meets them."""
        mean = estimate.get("mean")
        met = self.gap(mean) <= 0 if isinstance(mean, float) else None
        return {**self.model_dump(), **{key: estimate.get(key) for key in ("mean", "low", "high")}, "met": met}
