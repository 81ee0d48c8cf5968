"""All that we read of TRL's rollout loop, typed. If a release moves any of it, the loop stops at its start."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from typing import Any, Protocol

import numpy as np
import trl

from ..rewards.text import Turns
from ..trainer.attach.libraries import Tokenizer

_MODULE = "trl.trainer.async_grpo_trainer"
_OVERRIDDEN = ("setup", "compute_advantages", "_calculate_rewards", "_score_group")


class LoopConfig(Protocol):
    output_dir: str
    weight_sync_steps: int


class TrainingSequence(Protocol):
    input_ids: list[int]
    completion_mask: list[int]


class Group(Protocol):
    prompts: list[Turns]
    completions: list[Turns]
    completions_ids: list[list[int]]
    completions_sequences: list[list[TrainingSequence]]
    row_index: int


class Loop(Protocol):
    config: LoopConfig
    tokenizer: Tokenizer
    eos_token_ids: list[int]
    model_version: int  # 1 at the start, and one more for each time that weights are sent.
    reward_funcs: list[Callable[..., Any]]
    reward_func_names: list[str]
    _rates: defaultdict[str, list[float]]


def moved(what: str) -> RuntimeError:
    return RuntimeError(
        f"trl-multiadv cannot attach to the rollout loop of TRL {trl.__version__}: {what}. Upgrade trl-multiadv, or "
        "install TRL 1.20."
    )


def rollout_loop_class() -> Any:
    loop, module = trl.AsyncGRPOTrainer.loop_cls, import_module(_MODULE)
    lacking = [name for name in _OVERRIDDEN if not hasattr(loop, name)]
    for ours, name in ((Group, "RolloutGroup"), (TrainingSequence, "TrainingSequence")):
        theirs = {field.name for field in fields(getattr(module, name))} if hasattr(module, name) else set()
        lacking += [f"{name}.{field}" for field in ours.__annotations__ if field not in theirs]
    if lacking:
        raise moved(f"it has no {lacking[0]}")
    return loop


def checked(loop: Any) -> Loop:
    for owner, wanted in ((loop, Loop), (getattr(loop, "config", None), LoopConfig)):
        for name in wanted.__annotations__:
            if not hasattr(owner, name):
                raise moved(f"it has no attribute {name}")
    if loop.reward_func_names[-1:] != ["rollout"]:
        raise moved("its last reward is not the rollout's own")
    return loop


def scores_own_rollouts(loop: Any) -> bool:
    """Only a subclass's `generate_one` can fill TRL's last column of rewards."""
    return type(loop).generate_one is not rollout_loop_class().generate_one


def log_ratio(loop: Loop, name: str, part: float, whole: float) -> None:
    """TRL logs the sum of the parts over the sum of the wholes."""
    rate = loop._rates[name]
    rate[0], rate[1] = rate[0] + part, rate[1] + whole


def untied(rewards: np.ndarray) -> np.ndarray:
    """[rewards, completions], changed in the twelfth digit if TRL would drop the group for its equal sums."""
    sums = np.nansum(rewards, 0)[~np.isnan(rewards).all(0)]
    if len(set(sums.tolist())) != 1:
        return rewards
    reward, completion = np.argwhere(~np.isnan(rewards))[0]
    changed = rewards.copy()
    changed[reward, completion] += 1e-12 * max(np.nansum(np.abs(rewards[:, completion])), 1.0)
    return changed
