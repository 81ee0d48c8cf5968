"""Run the estimators over recorded rewards, and count what each one does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trl_multiadv.analysis.replay.blocks import Block, blocks, check_size, is_lopsided
from trl_multiadv.analysis.replay.recorded import Recorded
from trl_multiadv.estimators.diagnostics import Tally, signs
from trl_multiadv.estimators.explain import explain
from trl_multiadv.estimators.maxrl import NegativeTotalError
from trl_multiadv.estimators.registry import ESTIMATORS, Estimator, resolve_estimator
from trl_multiadv.runs.files import FORMAT_VERSION

_PATTERN_DECIMALS = 3


def replay(
    recorded: Recorded, choices: Sequence[str] | None = None, weights: Mapping[str, float] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The report, and notes for its reader. `weights` replace the recorded ones, which are 1 where there are none."""
    estimators = {each.name: each for each in map(resolve_estimator, choices or ESTIMATORS)}
    notes = list(recorded.notes)
    table = np.ones((len(recorded.batch_sizes), len(recorded.names)))
    if recorded.weights is not None:
        table[:] = recorded.weights
    for name, weight in (weights or {}).items():
        table[:, recorded.names.index(name)] = weight
    counts = {
        "completions": len(recorded.values),
        "groups": len(recorded.group_sizes),
        "batches": len(recorded.batch_sizes),
    }
    mean_weights = table.mean(0)

    def leave_out(names: Sequence[str], problem: str) -> None:
        for name in names:
            del estimators[name]
        if not estimators:
            raise ValueError(problem)
        notes.extend([problem] if names else [])

    if recorded.group_sizes.max() == 1:
        # Unless one is asked for that needs none, the likelier cause is a wrong column of groups.
        able = [name for name, method in ESTIMATORS.items() if method.groupless]
        leave_out(
            [name for name, each in estimators.items() if not (choices and each.method.groupless)],
            "Here every group has one completion, so nothing can be compared within a group. Check the groups, or "
            f"give --estimators {' '.join(able)}.",
        )
    if is_lopsided(recorded):
        skipped = [name for name, each in estimators.items() if each.method.batch_wide]
        leave_out(
            skipped,
            f"One group has {recorded.group_sizes.max()} completions, far more than the others of its batch, which is "
            f"too uneven for {', '.join(skipped)}. Check the groups, or give that one a step of its own.",
        )
        table = table.repeat(recorded.batch_sizes, axis=0)
        recorded = replace(recorded, batch_sizes=np.ones_like(recorded.group_sizes))
    check_size(recorded)

    rewards, tallies = Tally(), {name: Tally() for name in estimators}
    patterns: dict[str, list[np.ndarray]] = {name: [] for name in estimators}
    opposite = {name: dict.fromkeys(estimators, 0) for name in estimators}
    for block in blocks(recorded, table):
        rewards.add_rewards(block.rewards, block.real)
        directions = {}
        for name, estimator in list(estimators.items()):
            try:
                advantages, contributions = _run(estimator, block, recorded.names)
            except NegativeTotalError as error:
                leave_out([name], str(error))
                del tallies[name]
                continue
            tallies[name].add_advantages(advantages, contributions, block.real)
            directions[name] = signs(advantages).to(torch.int8).numpy()
            # GDPO's paper counts patterns before the batch step, which only rescales.
            if estimator.method.rescales:
                advantages, _ = _run(resolve_estimator(estimator.method.rescales), block, recorded.names)
            patterns[name].append(_patterns(advantages.numpy(), block.real.numpy()))
        for first, second in combinations(estimators, 2):
            opposite[first][second] += int(np.count_nonzero(directions[first] * directions[second] < 0))
            opposite[second][first] = opposite[first][second]

    def by_reward(figures: Mapping[str, Any]) -> dict[str, dict[str, float | None]]:
        return {
            name: {key: _rounded(values[index]) for key, values in figures.items() if values.ndim}
            for index, name in enumerate(recorded.names)
        }

    report = {
        "format_version": FORMAT_VERSION,
        **counts,
        "rewards": by_reward({"weight": mean_weights, **rewards.figures()}),
        "estimators": {
            name: {
                "rewards": by_reward(tally.figures()),
                "no_signal_groups": int(tally.sums["no_signal"][0]),
                "no_signal_share": _rounded(tally.figures()["no_signal"]),
                "distinct_patterns": len(np.unique(np.concatenate(patterns[name]))),
                "sign_disagreement": {
                    other: _rounded(count / counts["completions"])
                    for other, count in opposite[name].items()
                    if other != name and other in estimators
                },
            }
            for name, tally in tallies.items()
        },
    }
    return report, notes


def _run(estimator: Estimator, block: Block, names: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Advantages and contributions. The latter are 0 for a custom estimator that gives none."""
    if estimator.built_in:
        result = explain(block.rewards, estimator, block.weights, names=names)
        assert result.contributions is not None
        return result.advantages, result.contributions
    # A custom estimator takes one batch at a time, and must not see the padding of other batches.
    advantages, contributions = torch.zeros_like(block.rewards[..., 0]), torch.zeros_like(block.rewards)
    for index, (rewards, real, weights) in enumerate(zip(*block, strict=True)):
        prompts, generations = int(real.any(1).sum()), int(real.any(0).sum())
        result = explain(rewards[:prompts, :generations].contiguous(), estimator, weights.flatten())
        advantages[index, :prompts, :generations] = result.advantages
        if result.contributions is not None:
            contributions[index, :prompts, :generations] = result.contributions
    return advantages, contributions


def _patterns(advantages: np.ndarray, real: np.ndarray) -> np.ndarray:
    """The distinct hashes of the groups' rounded advantages. A hash adds up SplitMix64 of each, so order is ignored."""
    bits = (advantages.round(_PATTERN_DECIMALS) + 0.0).view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.unique((bits * real).sum(-1)[real.any(-1)])


def _rounded(value: Any) -> float | None:
    """Six digits, so that the order of the rows does not show in the last ones."""
    return float(f"{float(value):.6g}") + 0.0 if np.isfinite(float(value)) else None
