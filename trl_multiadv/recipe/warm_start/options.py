"""The key `warm_start`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ...validation import Count, Number, Options, Text


class WarmStart(Options):
    demonstrations: Text | None = None
    demonstration_column: Text | None = None
    teacher: Text | None = None
    steps: Count = 50
    learning_rate: Annotated[Number, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.demonstrations, self.demonstration_column, self.teacher))) != 1:
            raise ValueError("Give one of demonstrations, demonstration_column and teacher.")
        return self

    def rate(self, with_adapter: bool) -> float:
        return self.learning_rate or (3e-4 if with_adapter else 2e-5)
