"""Turn a reward's failure on one rank into an error that names it on every rank."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from accelerate.utils import gather, gather_object
from torch import Tensor, nn

from ...credentials import masked, remember_secrets
from ...rewards.inspection import is_async
from ...rewards.once_per_batch import once
from ..attach.adapter import TRL, moved


class RewardError(ValueError, RuntimeError):
    """A reward function raised, or returned something that is not one finite number or None per completion."""


def unique_names(names: Sequence[str]) -> list[str]:
    """TRL merges the metrics of rewards that share a name, so later ones become name_2, name_3 and so on."""
    result: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in result or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        result.append(candidate)
    return result


def guarded_rewards(trl: TRL, calculate: Callable[[], Tensor], rows: int, returned: dict[str, list[object]]) -> Tensor:
    """Run TRL's `calculate`, which gathers [completions, rewards]. A rank with a failure still takes part in that.

    Each reward that `returned` names leaves its own values there, which TRL would round to float32.
    """
    accelerator, names, functions = trl.accelerator, trl.reward_names, trl.reward_funcs
    when = f"step {trl.state.global_step + 1}" if trl.training else "an evaluation batch"
    where = when if accelerator.num_processes == 1 else f"{when} on rank {accelerator.process_index}"
    failures: list[tuple[str, Exception | None]] = []

    trl.reward_funcs = [
        each if isinstance(each, nn.Module) else Guard(each, name, rows, where, failures, returned).function()
        for each, name in zip(functions, names, strict=True)
    ]
    try:
        rewards = calculate()
    except Exception as error:
        # TRL calls reward models itself, and they are all that the guards leave to fail.
        models = [repr(name) for each, name in zip(functions, names, strict=True) if isinstance(each, nn.Module)]
        if not models:
            raise
        failures.append((f"Reward model {' or '.join(models)} {_describe(error, where)}", error))
        rewards = gather(torch.zeros(rows, len(names), device=accelerator.device))
    finally:
        trl.reward_funcs = functions

    raise_failure(failures, functions)
    if getattr(rewards, "shape", None) != (shape := (rows * accelerator.num_processes, len(names))):
        raise moved(f"_calculate_rewards did not return the rewards of all processes, shaped {list(shape)}")
    check_finite(rewards, names, when)
    return rewards


def raise_failure(failures: list[tuple[str, Exception | None]], functions: Sequence[object]) -> None:
    """Every rank must call this, and all raise if one has a failure."""
    if failures:  # A reward may hold a key as a keyword or an attribute, or read it from the environment.
        remember_secrets([getattr(each, "keywords", None) or getattr(each, "__dict__", None) for each in functions])
    if messages := gather_object([masked(message) for message, _ in failures[:1]]):
        message, cause = failures[0] if failures else (messages[0], None)
        shown = "".join(traceback.format_exception(cause))
        raise RewardError(masked(message)) from (cause if masked(shown) == shown else None)


def check_finite(rewards: Tensor, names: Sequence[str], when: str) -> None:
    if rewards.isinf().any():
        row, column = rewards.isinf().nonzero()[0].tolist()
        raise RewardError(
            f"Reward {names[column]!r} returned {rewards[row, column].item()} for completion {row} of {when}. "
            "Return a finite number (below 3e38), or None where it does not apply."
        )


class Guard:
    """Records what goes wrong with one reward function, and hands TRL zeros in its place."""

    def __init__(
        self,
        func: Callable[..., Any],
        name: str,
        rows: int,
        where: str,
        failures: list[tuple[str, Exception | None]],
        returned: dict[str, list[object]],
    ) -> None:
        self.func, self.name, self.rows, self.where, self.failures = once(func), name, rows, where, failures
        self.returned = returned

    def function(self) -> Callable[..., Any]:
        return self.call_async if is_async(self.func) else self.call

    def call(self, **kwargs: Any) -> list[float | None]:
        try:
            return self.checked(self.func(**kwargs))
        except Exception as error:
            return self.fail(_describe(error, self.where), error)

    async def call_async(self, **kwargs: Any) -> list[float | None]:
        try:
            return self.checked(await self.func(**kwargs))
        except Exception as error:
            return self.fail(_describe(error, self.where), error)

    def checked(self, values: Any) -> list[float | None]:
        remedy = "Return a list with one number, or None, per completion."
        if isinstance(values, str | dict) or not hasattr(values, "__iter__"):
            return self.fail(f"returned {type(values).__name__} in {self.where}. {remedy}")
        values = list(values)
        if len(values) != self.rows:
            return self.fail(f"returned {len(values)} values for {self.rows} completions in {self.where}. {remedy}")
        for row, value in enumerate(values):
            if value is not None and (isinstance(value, str) or not hasattr(value, "__float__")):
                return self.fail(f"returned {value!r:.80} for completion {row} of {self.where}. {remedy}")
        if self.name in self.returned:
            self.returned[self.name] = values
        return [None if value is None else float(value) for value in values]

    def fail(self, what: str, cause: Exception | None = None) -> list[float | None]:
        self.failures.append((f"Reward {self.name!r} {what}", cause))
        return [0.0] * self.rows


def _describe(error: Exception, where: str) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__} in {where} ({frame.filename}, line {frame.lineno}): {error}"
