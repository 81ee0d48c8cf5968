"""What each reward did to the advantages of some groups."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .explain import Explanation
from .stats import GROUP, Moments

# Below this share of the group's largest value, the sign of an advantage or a contribution is rounding.
_NO_SIGN = 1e-5


@dataclass(frozen=True)
class Diagnosis:
    """Figures per reward, shaped [rewards], unless noted. A figure is NaN where nothing defines it.

    Attributes:
        no_signal: a scalar, the share of groups whose advantages are all 0.
        constant: among the groups that have the reward, the share in which it does not vary.
        missing: the share of completions without the reward.
        spread: the reward's mean standard deviation within the groups in which it varies.
        correlation: [rewards, rewards], Pearson's r within a group, averaged over the groups in which both vary.
        share: Σ |contribution| of the reward, over that of all rewards.
        opposes: among the completions where both are non-zero, how often contribution and advantage differ in sign.
        effective_weight: the mean of DVAO's w̃.
        shrinkage: the mean λ.
    """

    no_signal: Tensor
    mean: Tensor
    constant: Tensor
    missing: Tensor
    spread: Tensor
    correlation: Tensor
    share: Tensor | None = None
    opposes: Tensor | None = None
    effective_weight: Tensor | None = None
    shrinkage: Tensor | None = None


class Tally:
    """The figures of a `Diagnosis` that are ratios of sums, so that groups can be counted a part at a time."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}  # The numerator and the denominator of each figure.

    def add_rewards(self, rewards: Tensor, real: Tensor) -> None:
        group = Moments(rewards.flatten(0, -3).double(), GROUP, ddof=1)
        terms = (group.count, group.mean * group.count, group.count > 0, group.varies, group.std)
        present, total, scored, varying, spread = (term.double().sum((0, 1)) for term in terms)
        rows = real.sum()
        self._add(mean=(total, present), spread=(spread, varying))
        self._add(constant=(scored - varying, scored), missing=(rows - present, rows))

    def add_advantages(self, advantages: Tensor, contributions: Tensor | None, real: Tensor) -> None:
        groups = real.any(-1)
        self._add(no_signal=(((advantages == 0).all(-1) & groups).sum(), groups.sum()))
        if contributions is not None:
            rows = tuple(range(advantages.ndim))
            sizes = contributions.double().abs().sum(rows)
            agreement = signs(contributions.double().mT).mT * signs(advantages).unsqueeze(-1)
            self._add(
                share=(sizes, sizes.sum()), opposes=((-agreement).clamp(min=0).sum(rows), agreement.abs().sum(rows))
            )

    def figures(self) -> dict[str, Tensor]:
        return {name: part / whole for name, (part, whole) in self.sums.items()}

    def _add(self, **ratios: tuple[Tensor, Tensor]) -> None:
        for name, pair in ratios.items():
            self.sums[name] = torch.stack(torch.broadcast_tensors(*pair)).double() + self.sums.get(name, 0)


def diagnose(explanation: Explanation, real: Tensor | None = None) -> Diagnosis:
    """Summarise all groups. `real`, shaped like the advantages, is False for completions that are only padding."""
    real = torch.ones_like(explanation.advantages, dtype=torch.bool) if real is None else real
    tally = Tally()
    tally.add_rewards(explanation.rewards, real)
    tally.add_advantages(explanation.advantages, explanation.contributions, real)
    per_group = {"effective_weight": explanation.effective_weights, "shrinkage": explanation.shrinkage}
    means = {name: each.flatten(0, -2).double().nanmean(0) for name, each in per_group.items() if each is not None}
    return Diagnosis(**tally.figures(), **means, correlation=_correlation(explanation.rewards.flatten(0, -3).double()))


def signs(values: Tensor) -> Tensor:
    """The sign of each value in [..., generations], with 0 for what is only rounding beside the rest of its group."""
    return values.sign() * (values.abs() > _NO_SIGN * values.abs().amax(-1, keepdim=True))


def _correlation(rewards: Tensor) -> Tensor:
    """Each pair is centred on the completions that have both rewards."""
    count = rewards.shape[-1]
    matrix = torch.eye(count, dtype=rewards.dtype, device=rewards.device)
    for first in range(count - 1):
        own, later = rewards[..., first : first + 1], rewards[..., first + 1 :]
        either_missing = own.isnan() | later.isnan()
        left, right = (Moments(torch.where(either_missing, torch.nan, side), GROUP, ddof=0) for side in (own, later))
        per_group = (left.centred / left.std * right.centred / right.std).sum(1) / left.count.squeeze(1)
        matrix[first, first + 1 :] = matrix[first + 1 :, first] = per_group.nanmean(0)
    return matrix
