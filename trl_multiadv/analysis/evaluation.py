"""Turn the scores of held-out completions into the figures that `train` and `eval` report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..intervals import common_range, count, estimate, row_means, within


def summarise(
    names: Sequence[str],
    rewards: ArrayLike,
    lengths: ArrayLike,
    truncated: ArrayLike,
    *,
    budgets: Mapping[str, int] | None = None,
    pass_thresholds: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Summarise `rewards` [prompts, generations, rewards], and `lengths` and `truncated` [prompts, generations].

    A reward gets pass@k if it has a threshold, or if all its values are 0 or 1.
    """
    columns = dict(zip(names, np.moveaxis(np.asarray(rewards, dtype=np.float64), -1, 0), strict=True))
    tokens = np.asarray(lengths)
    return {
        "rewards": {name: _reward(values, (pass_thresholds or {}).get(name)) for name, values in columns.items()},
        "length": {
            **_mean(tokens),
            "truncated": estimate(truncated, share=True),
            "over_budget": {
                name: {"max_tokens": budget, **estimate(tokens > budget, share=True)}
                for name, budget in (budgets or {}).items()
            },
        },
        "by_prompt": {
            name: [None if np.isnan(mean) else mean for mean in row_means(values).tolist()]
            for name, values in columns.items()
        },
    }


def pass_at(passed: np.ndarray, scored: np.ndarray, k: int) -> np.ndarray:
    """Per prompt, the chance that k of its completions include a pass (Chen et al. 2021); NaN with fewer than k."""
    drawn = np.arange(k)
    all_fail = np.maximum((scored - passed)[:, None] - drawn, 0) / np.maximum(scored[:, None] - drawn, 1)
    return np.where(scored >= k, 1 - all_fail.prod(axis=1), np.nan)


def gains(by_prompt: Mapping[str, Mapping[str, Any]], figures: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Each reward's change, paired by prompt. Both arguments hold `before` and `after`, for the same prompts."""

    def gain(name: str) -> dict[str, Any]:
        before, after = by_prompt["before"][name], by_prompt["after"][name]
        low, high = common_range([each[name] for each in figures.values()], [before, after])
        change = np.asarray(after, float) - np.asarray(before, float)
        return {**within(estimate(change), low - high, high - low), "prompts": count(change)}

    return {name: gain(name) for name in by_prompt["after"]}


def sharpening(before: float, after: float, greedy_before: float) -> float:
    """The share of a gain in sampled reward that only catches up with what greedy decoding scored before."""
    return max(min(greedy_before, after) - before, 0.0) / (after - before)


def _mean(values: np.ndarray, share: bool = False) -> dict[str, Any]:
    """A reward declares no range, so its interval is kept between the lowest and the highest value seen."""
    seen = [0, 1] if share else values[~np.isnan(values)]
    ends = [float(np.min(seen)), float(np.max(seen))] if len(seen) else None
    figure = estimate(values, share=share)
    return {**(within(figure, *ends) if ends else figure), "prompts": count(values), "range": ends}


def _reward(values: np.ndarray, threshold: float | None) -> dict[str, Any]:
    present = ~np.isnan(values)
    binary = bool(present.any() and np.isin(values[present], (0, 1)).all())
    figures: dict[str, Any] = {**_mean(values, binary), "missing": float(1 - present.mean())}
    if threshold is not None or binary:
        passed = (values >= (1 if threshold is None else threshold)).sum(axis=1)
        generations = values.shape[1]
        ks = sorted({2**power for power in range(generations.bit_length())} | {generations})
        # Each prompt holds generations // k independent tries, which bounds the interval's effective sample size.
        tries = {k: pass_at(passed, present.sum(axis=1), k)[:, None].repeat(generations // k, axis=1) for k in ks}
        figures["pass_at"] = {str(k): estimate(chances, share=True) for k, chances in tries.items()}
        figures["pass_at_prompts"] = {str(k): count(chances) for k, chances in tries.items()}
    return figures
