"""Corrections for a 0/1 verifier that is sometimes wrong (arXiv 2510.00915)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from ..validation import Number, Options
from .explain import Explanation, clip, explain
from .registry import Estimator


class Noise(Options):
    false_positive_rate: Annotated[Number, Field(ge=0)] = 0.0
    false_negative_rate: Annotated[Number, Field(ge=0)] = 0.0
    correction: Literal["backward", "forward"] = "backward"

    @model_validator(mode="after")
    def _beats_chance(self) -> Self:
        if self.false_positive_rate + self.false_negative_rate >= 1:
            raise ValueError("The two rates must add up to less than 1, or the verifier is no better than chance.")
        return self

    def backward(self, rewards: Tensor) -> Tensor:
        """(r − ρ₀) / (1 − ρ₀ − ρ₁), whose expectation is the true reward."""
        return (rewards - self.false_positive_rate) / (1 - self.false_positive_rate - self.false_negative_rate)

    def forward(self, rewards: Tensor) -> Tensor:
        """The score function's weight: ρ₁ − 1 where r = 0, and ρ₁ where r = 1."""
        return rewards + self.false_negative_rate - 1


def explain_with_noise(
    rewards: Tensor, estimator: Estimator, weights: Tensor, noise: Mapping[int, Noise], names: Sequence[str]
) -> Explanation:
    """Explain [prompts, generations, rewards], with the columns in `noise` corrected."""
    if not noise:
        return explain(rewards, estimator, weights, names=names)
    corrected, direct = rewards.double().clone(), torch.zeros_like(rewards, dtype=torch.float64)
    for column, verifier in noise.items():
        values = rewards[..., column].double()
        if len(odd := values[(values != 0) & (values != 1) & ~values.isnan()]):
            raise ValueError(f"Reward {names[column]!r} returned {odd[0]:g}, but `reward_noise` is for 0/1 rewards.")
        if verifier.correction == "backward":
            corrected[..., column] = verifier.backward(values)
        else:
            # The forward weights are a fixed baseline, which any centring would replace, so they go around it.
            corrected[..., column] = values * 0
            direct[..., column] = weights[column] * verifier.forward(values).nan_to_num(0)
    result = explain(corrected, replace(estimator, clip=None), weights)
    assert result.contributions is not None
    advantages, contributions = result.advantages + direct.sum(-1), result.contributions + direct
    return clip(
        replace(result, rewards=rewards.double(), advantages=advantages, contributions=contributions), estimator.clip
    )
