"""`load_best_model_at_end` with targets: keep the best checkpoint of those that meet them."""

from collections.abc import Mapping

from ...targets.bounds import KL, METRIC, Target
from ..attach.adapter import RunView
from ..setup import Setup


def rank_by_fixed_weights(trl: RunView, setup: Setup) -> None:
    """The total reward and the loss move with the targets' weights, so they cannot compare two checkpoints."""
    if setup.targets() and (trl.args.metric_for_best_model or "").removeprefix("eval_") in ("loss", "reward"):
        trl.args.metric_for_best_model, trl.args.greater_is_better = METRIC, True


def meets_targets(metrics: Mapping[str, float | None], targets: Mapping[str, Target]) -> bool:
    means = {name: metrics.get(f"eval_rewards/{name}/mean", metrics.get(f"eval_{KL}")) for name in targets}
    return all((mean := means[name]) is not None and target.gap(mean) <= 0 for name, target in targets.items())
