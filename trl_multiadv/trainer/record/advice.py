"""Watch the batches for a reward that is not doing its job, and say so once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ...estimators.explain import Explanation, explain
from ...estimators.registry import Estimator, resolve_estimator
from ...estimators.stats import GROUP, Moments
from ..rollout import as_compared
from .collapse import Collapse

SILENT_BATCHES = 20
IMBALANCED_BATCHES = 5
DROWNING_SHARE = 0.9
SPREAD_RATIO = 10
UNFILTERED_BATCHES = 10
_FILTER_REMEDY = "Set dynamic_sampling_reward to the reward that must vary, such as correctness."

# The kind of trouble and the reward; whether this batch shows it; the batches in a row that it takes; the warning.
Finding = tuple[str, bool, int, str]


def small_batch_warning(estimator: Estimator, prompts: int) -> str | None:
    if prompts >= (fewest := estimator.method.fewest_prompts):
        return None
    return (
        f"{estimator.name} learns its baseline from the other prompts of a batch, and with only {prompts} it can be "
        f"noisier than rloo's. Raise generation_batch_size to {fewest} prompts or more, or use rloo."
    )


def filtered_target_warning(targets: Sequence[str]) -> str:
    return (
        f"Dynamic sampling keeps a group if any reward varies in it, even {targets[0]!r}, which has a target. If that "
        f"always varies, as a length does, no group is dropped. {_FILTER_REMEDY}"
    )


def shares_notice(names: Sequence[str], estimator: Estimator, own: Explanation, weights: Tensor) -> str | None:
    """Each reward's share of a batch's advantage under `estimator` and under TRL's sum. None if it has no signal."""
    summed = explain(own.rewards, resolve_estimator("reward_sum"), weights)
    if own.contributions is None or summed.contributions is None:
        return None
    ours, theirs = (each.abs().sum((0, 1)) for each in (own.contributions, summed.contributions))
    if not (ours.any() and theirs.any()):
        return None
    shares = zip(names, (theirs / theirs.sum()).tolist(), (ours / ours.sum()).tolist(), strict=True)
    listed = "; ".join(f"{name!r} {before:.0%} → {after:.0%}" for name, before, after in shares)
    return f"Each reward's share of this batch's advantage, under TRL's sum → under {estimator.name}: {listed}."


class Advisor:
    """`filters` says that dynamic sampling keeps every group in which some reward varies."""

    def __init__(
        self,
        names: Sequence[str],
        estimator: Estimator,
        mixed: bool = False,
        recorded: bool = False,
        filters: bool = False,
    ) -> None:
        self._filters = filters
        self._names, self._estimator, self._mixed, self._recorded = names, estimator, mixed, recorded
        self._streaks: dict[str, int] = {}
        self._said: list[str] = []
        self._scored: set[str] = set()
        self._collapse = Collapse(names)

    def observe(self, explanation: Explanation, weights: Tensor, completions: Sequence[object] = ()) -> list[str]:
        """The warnings that this batch makes due."""
        # Recorded completions say nothing of the model in training.
        collapse = {} if self._recorded else self._collapse.observe(explanation.rewards, weights, completions)
        unit, terms = "group" if explanation.rewards.size(1) > 1 else "batch", explanation.contributions
        explanation = replace(
            explanation,
            rewards=as_compared(explanation.rewards),
            contributions=terms if terms is None else as_compared(terms),
        )
        group = Moments(explanation.rewards, GROUP, ddof=1)
        findings = [*self._silence(explanation, group, weights, unit), *self._imbalance(explanation, group, weights)]
        findings += self._unfiltered(group, weights) if self._filters else []
        findings += [(key, True, 1, warning) for key, warning in collapse.items()]
        due = []
        for key, seen, patience, warning in findings:
            self._streaks[key] = self._streaks.get(key, 0) + 1 if seen else 0
            if self._streaks[key] >= patience and key not in self._said:
                self._said.append(key)
                due.append(warning)
        return due

    def imbalances(self, explanation: Explanation, weights: Tensor) -> dict[str, str]:
        """By reward, the warnings that a few batches like this one would bring."""
        findings = self._imbalance(explanation, Moments(explanation.rewards, GROUP, ddof=1), weights)
        return {key.partition("/")[2]: warning for key, seen, _, warning in findings if seen}

    def state_dict(self) -> dict[str, Any]:
        own = {"streaks": self._streaks, "said": self._said, "scored": sorted(self._scored)}
        return own | {"collapse": self._collapse.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._streaks, self._said = state.get("streaks", {}), state.get("said", [])
        self._scored = set(state.get("scored", []))
        self._collapse.load_state_dict(state.get("collapse", {}))

    def _silence(self, explanation: Explanation, group: Moments, weights: Tensor, unit: str) -> Iterator[Finding]:
        signal = group.varies.any(0)[0]
        if explanation.contributions is not None:
            signal |= (explanation.contributions != 0).any(0).any(0)
        for column, name in enumerate(self._names):
            mean = explanation.rewards[..., column].nanmean()
            if not mean.isnan():
                self._scored.add(name)
            elif name in self._scored and self._mixed:
                continue  # The batch has no row of this reward's task, so it is no evidence.
            state = (
                "it is always missing" if mean.isnan() else f"it is constant within every {unit}, at about {mean:.3g}"
            )
            yield (
                f"silent/{name}",
                bool(weights[column] != 0 and not signal[column]) and f"stalled/{name}" not in self._said,
                SILENT_BATCHES,
                f"Reward {name!r} has given no signal for {SILENT_BATCHES} batches: {state}. Unless the model has "
                "mastered it, check the function, give partial credit, or teach it first with a recipe's `warm_start`.",
            )

    def _unfiltered(self, group: Moments, weights: Tensor) -> Iterator[Finding]:
        varies, counted = group.varies[:, 0], weights != 0
        always, flat = varies.all(0) & counted, (~varies & (group.count[:, 0] > 1)).any(0) & counted
        yield (
            "unfiltered",
            bool(always.any() and flat.any()),
            UNFILTERED_BATCHES,
            f"Dynamic sampling keeps groups in which {self._names[int(flat.int().argmax())]!r} is constant, because "
            f"{self._names[int(always.int().argmax())]!r} varies in every group. {_FILTER_REMEDY}",
        )

    def _imbalance(self, explanation: Explanation, group: Moments, weights: Tensor) -> Iterator[Finding]:
        # A reward that is alone in varying drowns nothing, so only groups where two compete are evidence.
        competing = group.varies[:, 0] & (weights != 0)
        contested = competing.sum(-1) > 1
        if explanation.contributions is None or not contested.any():
            return
        sizes = explanation.contributions[contested].abs().sum((0, 1)) * (weights != 0)
        shares = sizes / sizes.sum()
        spreads = (group.std[:, 0] * competing)[contested].sum(0) / competing[contested].sum(0)
        narrowest = int(spreads.nan_to_num(float("inf")).argmin())
        for column, name in enumerate(self._names):
            ratio = spreads[column] / spreads[narrowest]
            if self._estimator.method.weights_by_spread and ratio > SPREAD_RATIO:
                warning = (
                    f"{self._estimator.name} weights rewards by their raw spread, and {name!r} is on a scale "
                    f"{ratio:.0f} times that of {self._names[narrowest]!r}. Bring the rewards to one range, such as "
                    "0 to 1, or use gdpo."
                )
                yield f"imbalance/{name}", True, IMBALANCED_BATCHES, warning
                continue
            remedy = "" if self._estimator.method.standardises else ", or use gdpo, which evens out their scales"
            yield (
                f"imbalance/{name}",
                bool(shares[column] > DROWNING_SHARE),
                IMBALANCED_BATCHES,
                f"Reward {name!r} drowns the others: it makes {shares[column]:.0%} of the advantage in groups where "
                f"they vary too. Lower its weight{remedy}.",
            )
