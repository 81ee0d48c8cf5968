"""GDPO's conditioned reward (arXiv 2601.05242)."""

from dataclasses import replace

from ..validation import Number, checked
from .base import Reward, as_function, spec_of
from .inspection import RewardFunc


@checked
def only_if(reward: RewardFunc, gate: RewardFunc, threshold: Number = 1.0) -> Reward:
    """`reward` where `gate` is at least `threshold`, else 0; `None` where either of them is missing.

    Failing the gate is never the better score: of a penalty, it gets the worst that the batch has.
    A gate that is also one of the trainer's rewards is computed once per batch. The result is async if either is.
    """
    for role, func in (("reward", reward), ("gate", gate)):
        if hasattr(func, "state_dict"):
            raise ValueError(f"The {role} of only_if must be a reward function, not a {type(func).__name__}.")
    own, other = spec_of(reward), spec_of(gate)
    return as_function(replace(own.behind(other, threshold), name=f"{own.name}_if_{other.name}"))
