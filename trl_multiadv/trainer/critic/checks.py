"""What an estimator with a critic cannot be combined with."""

from trl import GRPOConfig

from ...estimators.registry import Estimator


def check_critic(args: GRPOConfig, estimator: Estimator, warmup_steps: int, noise: object) -> None:
    name = f"estimator={estimator.name!r}"
    if getattr(args, "recorded_rollouts", None):
        raise ValueError(
            f"{name} values the model's own samples token by token, and `recorded_rollouts` trains on one advantage "
            "for each recorded completion. Use an estimator without a critic."
        )
    if args.importance_sampling_level == "sequence":
        raise ValueError(
            f"{name} gives each token its own advantage, which importance_sampling_level='sequence' would average "
            "away. Use 'token'."
        )
    if noise:
        raise ValueError(f"`reward_noise` does not go with {name}, whose baseline and scaling cancel the correction.")
    if 0 < args.max_steps <= warmup_steps:
        raise ValueError(
            f"critic_warmup_steps ({warmup_steps}) takes all of max_steps ({args.max_steps}), so the policy would "
            "never be trained."
        )
