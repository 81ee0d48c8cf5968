"""`load_best_model_at_end` with targets: keep the best checkpoint of those that meet them."""

from collections.abc import Mapping

from ...targets import KL
from ..attach.adapter import TRL
from ..options.setup import Setup

METRIC = "reward_without_targets"


def rank_by_fixed_weights(trl: TRL, setup: Setup) -> None:
    """The total reward and the loss move with the targets' weights, so they cannot compare two checkpoints."""
    if setup.all_targets and (trl.args.metric_for_best_model or "").removeprefix("eval_") in ("loss", "reward"):
        trl.args.metric_for_best_model, trl.args.greater_is_better = METRIC, True


def meets_targets(metrics: Mapping[str, float | None], setup: Setup) -> bool:
    keys = {name: f"eval_rewards/{name}/mean" for name in setup.named_targets}
    means = {name: metrics.get(keys.get(name, f"eval_{KL}")) for name in setup.all_targets}
    return all(
        (mean := means[name]) is not None and target.gap(mean) <= 0 for name, target in setup.all_targets.items()
    )
