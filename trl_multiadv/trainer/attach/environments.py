"""An environment's own reward. TRL adds it after the others, under the name of its class, and fixes its weight at 1."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol, cast

import torch
from trl import GRPOConfig

from ...rewards.environment import has_own_reward
from .adapter import RewardView, TextView


class _Resettable(Protocol):
    reset: Callable[..., object]


@dataclass(frozen=True)
class AlreadyScored:
    """An environment factory whose `get_reward` is called by one of `reward_funcs`, so that TRL's column must go."""

    factory: Callable[[], object]

    def __call__(self) -> object:
        return self.factory()


def own_reward_names(environment: object) -> list[str] | None:
    """The rewards that `environment_factory` adds, or None if only making an environment would tell."""
    if environment is None or isinstance(environment, AlreadyScored):
        return []
    kinds: list[type] = []
    for factory in environment.values() if isinstance(environment, Mapping) else [environment]:
        kind: object = factory.func if isinstance(factory, partial) else factory
        if not isinstance(kind, type):
            return None
        kinds.append(kind)
    return [kind.__name__ for kind in dict.fromkeys(kinds) if has_own_reward(kind)]


def check_weight_count(weights: int, functions: int, own: list[str]) -> None:
    if weights not in (functions, functions + len(own)):
        more = f" One more may follow for the own reward of each environment: {', '.join(own)}." if own else ""
        raise ValueError(f"`reward_weights` has {weights} weights for {functions} reward functions.{more}")


@contextmanager
def own_weights_aside(args: GRPOConfig | None, functions: int) -> Iterator[None]:
    """TRL's constructor refuses more weights than reward functions."""
    if args is None or (weights := args.reward_weights) is None:
        yield
        return
    args.reward_weights = weights[:functions]
    try:
        yield
    finally:
        args.reward_weights = weights


def weigh_own_rewards(trl: RewardView, environment: object, functions: int) -> None:
    if isinstance(environment, AlreadyScored):
        for column in (trl.reward_funcs, trl.reward_names, trl.reward_processing_classes):
            del column[functions:]
        trl.reward_weights = trl.reward_weights[:functions]
    weights: list[float] | None = trl.args.reward_weights
    if weights is not None and len(weights) != functions:
        check_weight_count(len(weights), functions, trl.reward_names[functions:])
        trl.reward_weights = torch.tensor(weights, dtype=torch.float32)


def accept_info_from_reset(trl: TextView) -> None:
    """Gymnasium's `reset` returns (text, info), which TRL would add to the prompt whole."""

    def adapted(given: object) -> object:
        environment = cast(_Resettable, given)

        def reset(own: Callable[..., object], /, **row: object) -> object:
            return found[0] if isinstance(found := own(**row), tuple) and len(found) == 2 else found

        with suppress(AttributeError):  # It may be frozen.
            environment.reset = partial(reset, environment.reset)
        return environment

    if factories := trl.environment_factories:
        trl.environment_factories = {
            name: partial(lambda make: adapted(make()), make) for name, make in factories.items()
        }
        for pool in trl.environment_pool.values():
            pool[:] = map(adapted, pool)
