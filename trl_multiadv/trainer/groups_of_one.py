"""num_generations=1: how it gets past TRL, what refuses it, and what stands in for the group."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor
from trl import GRPOConfig

from ..estimators.registry import ALL_ESTIMATORS, Estimator
from .objectives.checks import OBJECTIVES


class _One(int):
    """1, except that it is not less than 2."""

    def __lt__(self, other: int) -> bool:
        return False


@contextmanager
def allowing_one(args: GRPOConfig) -> Iterator[None]:
    """GRPOConfig refuses a group of one midway through its checks. The rest of them must still run, and see a 1."""
    given = args.num_generations
    args.num_generations = _One(1) if given == 1 else given
    try:
        yield
    finally:
        args.num_generations = given


def check_group_size(args: GRPOConfig, estimator: Estimator, dynamic_sampling: bool) -> None:
    if args.num_generations != 1:
        return
    groupless = " or ".join(repr(name) for name, method in ALL_ESTIMATORS.items() if method.groupless)
    needing = {
        f"loss_type={args.loss_type!r}": (args.loss_type in OBJECTIVES, "use another loss"),
        f"estimator={estimator.name!r}": (estimator.built_in and not estimator.method.groupless, f"use {groupless}"),
        "dynamic_sampling": (dynamic_sampling, "turn it off"),
    }
    for what, (applies, remedy) in needing.items():
        if applies:
            raise ValueError(
                f"{what} compares the completions of one prompt, and num_generations=1 gives it nothing to compare. "
                f"Raise num_generations to at least 2, or {remedy}."
            )
    if args.generation_batch_size == 1:
        raise ValueError(
            "With num_generations=1, completions are compared across the batch, and this batch has only one. "
            "Raise per_device_train_batch_size or gradient_accumulation_steps."
        )


def as_compared(values: Tensor) -> Tensor:
    """[groups, generations, ...], as it is or, if its groups are of one, with the batch as the only group."""
    return values.transpose(0, 1) if values.size(1) == 1 else values
