"""Run an estimator: the public functions, and what happens around every estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from .inputs import as_rewards, as_weights
from .registry import DEFAULT_ESTIMATOR, Estimator, EstimatorChoice, resolve_estimator
from .stats import RewardStats, total


@dataclass(frozen=True)
class Explanation:
    """Advantages, and where they came from.

    Attributes:
        rewards: [prompts, generations, rewards], as given, with NaN for missing.
        advantages: [prompts, generations].
        contributions: [prompts, generations, rewards], adding up to `advantages`. None for a custom estimator that
            returns only advantages.
        effective_weights: [prompts, rewards], DVAO's w̃. NaN for a group in which no reward varies.
        shrinkage: [prompts, rewards], the λ of the two shrinkage estimators.
    """

    rewards: Tensor
    advantages: Tensor
    contributions: Tensor | None = None
    effective_weights: Tensor | None = None
    shrinkage: Tensor | None = None


def compute_advantages(
    rewards: Any, estimator: EstimatorChoice = DEFAULT_ESTIMATOR, weights: Any = None, **options: Any
) -> Tensor:
    """Combine several rewards into one advantage per completion, shaped [prompts, generations].

    Args:
        rewards: a tensor, array or nested list [prompts, generations, rewards]. NaN or None means missing.
        estimator: a name, a callable `(rewards, weights) -> Tensor`, or "package.module:function".
        weights: one per reward; 1 by default.
        **options: `eps`, `std`, `scale`, `clip` and `symmetric`, for the estimators that they apply to.
    """
    return explain_advantages(rewards, estimator, weights, **options).advantages


def explain_advantages(
    rewards: Any, estimator: EstimatorChoice = DEFAULT_ESTIMATOR, weights: Any = None, **options: Any
) -> Explanation:
    """Like `compute_advantages`, with each reward's exact contribution to each advantage."""
    resolved = resolve_estimator(estimator, options)
    tensor, dtype = as_rewards(rewards)
    return explain(tensor, resolved, as_weights(weights, tensor.shape[-1]), dtype)


def explain(
    rewards: Tensor,
    estimator: Estimator,
    weights: Tensor,
    dtype: torch.dtype = torch.float64,
    names: Sequence[str] = (),
) -> Explanation:
    """Explain checked rewards. Errors use their `names`.

    For a built-in estimator, leading dimensions are independent batches, and `weights` may be [..., 1, 1, rewards].
    """
    estimator.check_reward_count(rewards.shape[-1])
    if estimator.built_in:
        result = _run_built_in(rewards, estimator, weights, names)
    else:
        result = _run_custom(rewards.to(dtype), estimator, weights.to(rewards.device, dtype))
    result = clip(result, estimator.clip)
    result = Explanation(**{name: tensor.to(rewards.device, dtype) for name, tensor in _tensors(result).items()})
    if not result.advantages.isfinite().all():
        raise ValueError(f"The advantages of {estimator.name!r} overflow {dtype}. Scale the rewards down.")
    return result


def clip(explanation: Explanation, bound: float | None) -> Explanation:
    if bound is None:
        return explanation
    contributions = explanation.contributions
    if contributions is not None:
        contributions = contributions * (bound / explanation.advantages.abs().clamp(min=bound)).unsqueeze(-1)
    return replace(explanation, advantages=explanation.advantages.clamp(-bound, bound), contributions=contributions)


def concatenate(explanations: list[Explanation]) -> Explanation:
    """Join batches along the prompts."""
    parts = [_tensors(each) for each in explanations]
    return Explanation(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})


def _tensors(explanation: Explanation) -> dict[str, Tensor]:
    values = {field.name: getattr(explanation, field.name) for field in fields(explanation)}
    return {name: value for name, value in values.items() if value is not None}


def _run_built_in(rewards: Tensor, estimator: Estimator, weights: Tensor, names: Sequence[str]) -> Explanation:
    device = "cpu" if rewards.device.type == "mps" else rewards.device  # Apple's GPUs have no float64.
    stats = RewardStats(rewards.to(device).double(), estimator.ddof, names)
    estimate = estimator.method.function(stats, weights.to(device, torch.float64), **estimator.keywords)
    contributions = estimate.contributions + 0.0  # Turns -0.0 into 0.0.

    def per_group(values: Tensor | None) -> Tensor | None:
        return None if values is None else values.expand_as(stats.group.mean).squeeze(-2).contiguous()

    advantages = total(contributions).squeeze(-1)
    return Explanation(
        rewards, advantages, contributions, per_group(estimate.effective_weights), per_group(estimate.shrinkage)
    )


def _run_custom(rewards: Tensor, estimator: Estimator, weights: Tensor) -> Explanation:
    returned = estimator.method.function(rewards.clone(), weights.clone(), **estimator.keywords)
    try:
        result = torch.as_tensor(returned, dtype=rewards.dtype, device=rewards.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"Estimator {estimator.name!r} must return a tensor, not {type(returned).__name__}."
        ) from error
    if result.shape not in (rewards.shape, rewards.shape[:-1]):
        raise ValueError(
            f"Estimator {estimator.name!r} returned the shape {list(result.shape)}. Return advantages "
            f"{list(rewards.shape[:-1])} or contributions {list(rewards.shape)}."
        )
    per_reward = result.shape == rewards.shape
    result = result.masked_fill(rewards.isnan() if per_reward else rewards.isnan().all(-1), 0)
    if not result.isfinite().all():
        prompt, completion = (~result.isfinite()).nonzero()[0].tolist()[:2]
        raise ValueError(
            f"Estimator {estimator.name!r} returned NaN or infinity for completion {completion} of prompt {prompt}. "
            "It must allow for missing rewards, which arrive as NaN, and for groups of equal rewards."
        )
    return Explanation(rewards, result.sum(-1), result) if per_reward else Explanation(rewards, result)
