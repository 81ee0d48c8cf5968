"""What PACS and ROVER cannot be combined with."""

from trl import GRPOConfig

from ...estimators.registry import DEFAULT_ESTIMATOR, Estimator, resolve_estimator

OBJECTIVES = ("pacs", "rover")

# This is ROVER's target, and it shows how the rewards share PACS's.
_CENTRED = resolve_estimator("dr_grpo")

# Options of TRL's own loss, which would be ignored.
_IGNORED = (
    "beta",
    "delta",
    "entropy_coef",
    "epsilon",
    "epsilon_high",
    "importance_sampling_level",
    "off_policy_mask_threshold",
    "top_entropy_quantile",
    "use_adaptive_entropy",
)
_TARGETS = {
    "pacs": "the weighted mean of the rewards",
    "rover": "the weighted sum of the rewards, centred in its group",
}


def changed_loss_options(args: GRPOConfig, *more: str) -> list[str]:
    return [name for name in (*more, *_IGNORED) if getattr(args, name, None) != getattr(GRPOConfig, name, None)]


def check_objective(args: GRPOConfig, choice: object, options: object, noise: object, targets: object) -> Estimator:
    loss = f"loss_type={args.loss_type!r}"
    if resolve_estimator(choice).name not in (DEFAULT_ESTIMATOR, _CENTRED.name) or options:
        raise ValueError(
            f"{loss} has its own target, {_TARGETS[args.loss_type]}. Remove `estimator` and `estimator_kwargs`."
        )
    for option in changed_loss_options(args):
        raise ValueError(f"{loss} has no clipping, KL or entropy term, so `{option}` would have no effect. Remove it.")
    if args.use_vllm and args.vllm_importance_sampling_correction:
        raise ValueError(f"{loss} has no importance weights. Set vllm_importance_sampling_correction=False.")
    if args.loss_type == "pacs":
        _check_pacs(args, noise, targets)
    return _CENTRED


def _check_pacs(args: GRPOConfig, noise: object, targets: object) -> None:
    if targets:
        raise ValueError("loss_type='pacs' reads rewards as labels from 0 to 1, which `reward_targets` cannot weight.")
    if noise:
        raise ValueError("loss_type='pacs' reads rewards as labels, so `reward_noise` would have no effect.")
    if args.per_device_train_batch_size % (args.num_generations or 1):
        raise ValueError(
            "loss_type='pacs' compares the completions of a group in one pass, so per_device_train_batch_size "
            f"({args.per_device_train_batch_size}) must be a multiple of num_generations ({args.num_generations})."
        )
    if any(weight < 0 for weight in args.reward_weights or ()):
        raise ValueError("loss_type='pacs' needs labels from 0 to 1, so `reward_weights` cannot be negative.")
