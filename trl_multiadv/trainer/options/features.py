"""Which features a trainer's arguments use, named as the user gave them."""

from collections.abc import Iterable, Mapping, Sized

from trl import GRPOConfig

from ...combinations import F, Uses
from ...estimators.registry import Estimator
from ...schedules import Curriculum
from ..attach import prefill
from ..attach.media import IMAGE_COLUMNS
from ..attach.stop_strings import stop_strings_of
from ..objectives import OBJECTIVES
from ..setup import OwnOptions, Setup

_LOSS_OPTIONS = (
    "delta entropy_coef epsilon epsilon_high importance_sampling_level off_policy_mask_threshold top_entropy_quantile "
    "use_adaptive_entropy"
)


def of_config(args: object, options: OwnOptions, estimator: Estimator, per_turn: Iterable[str]) -> Uses:
    def given(name: str) -> object:
        return getattr(args, name, getattr(GRPOConfig, name, None))

    def changed(*names: str) -> str | None:
        return next((f"`{name}`" for name in names if given(name) != getattr(GRPOConfig, name, None)), None)

    loss, name, method = f"loss_type={given('loss_type')!r}", f"estimator={estimator.name!r}", estimator.method
    return {
        F.RECORDED: bool(options.recorded_rollouts),
        F.OWN_LOSS: given("loss_type") in OBJECTIVES and loss,
        F.PACS: given("loss_type") == "pacs" and loss,
        F.LOSS_TYPE: changed("loss_type", "use_liger_kernel"),
        F.LOSS_OPTION: changed(*_LOSS_OPTIONS.split()),
        F.BETA: changed("beta"),
        F.SEQUENCE_RATIO: given("importance_sampling_level") == "sequence",
        F.CRITIC: method.needs_critic and name,
        F.MAXRL: method.divides_by_mean and name,
        F.OWN_ESTIMATOR: not estimator.built_in,
        F.GROUP_BASELINE: estimator.built_in and not method.groupless and name,
        F.GROUP_OF_ONE: given("num_generations") == 1,
        F.DYNAMIC_SAMPLING: options.dynamic_sampling,
        F.KL_BUDGET: options.kl_at_most is not None,
        F.VALIDATION: options.validation_size is not None,
        F.MOVING_REFERENCE: given("sync_ref_model"),
        F.CUDA_GRAPHS: options.use_cuda_graphs,
        F.TOKEN_BUDGET: options.micro_batch_tokens is not None,
        F.TRL_PATH: not getattr(args, "use_fast_path", True),
        F.ENTROPY_OPTION: changed("entropy_coef", "use_adaptive_entropy", "top_entropy_quantile"),
        F.TASKS: bool(options.task_column),
        F.SHARES: bool(options.task_shares),
        F.DROPPED_COLUMNS: given("remove_unused_columns"),
        F.STOP_STRINGS: bool(stop_strings_of(given("generation_kwargs"))),
        F.MASK_TRUNCATED: given("mask_truncated_completions"),
        F.CONTINUOUS_BATCHING: given("use_transformers_continuous_batching"),
        F.PREFILL: isinstance(template := given("chat_template_kwargs"), Mapping)
        and bool(template.get(prefill.PREFILL_KEY)),
        F.VLLM: given("use_vllm"),
        F.VLLM_CORRECTION: given("use_vllm") and given("vllm_importance_sampling_correction"),
        F.TARGET: _each("`reward_targets` for", options.reward_targets),
        F.NEGATIVE_WEIGHT: options.reward_weights is not None and any(each < 0 for each in options.reward_weights),
        F.SCHEDULE: _each("a schedule for", options.reward_schedules),
        F.NOISE: _each("`reward_noise` for", options.reward_noise),
        F.PER_TURN: _each("the per-turn reward", per_turn),
    }


def of_arguments(dataset: object, keywords: Mapping[str, object]) -> Uses:
    columns = getattr(dataset, "features", None) or {}
    return {
        F.STREAM: dataset is not None and not isinstance(dataset, Sized),
        F.IMAGES: any("Image(" in repr(columns.get(name)) for name in IMAGE_COLUMNS),  # Alone or in a list.
        F.AGENT: next((f"`{name}`" for name in ("tools", "environment_factory") if keywords.get(name)), None),
        F.CONVERSATION: bool(keywords.get("conversation")),
        F.ROLLOUT_FUNC: bool(keywords.get("rollout_func")),
    }


def of_rewards(setup: Setup) -> Uses:
    """Those that show only once the rewards have their names."""
    names, estimator, weights = setup.names, setup.estimator, setup.options.reward_weights
    divided = [name for at, name in enumerate(names) if estimator.method.whitens or estimator.scale(at) != "none"]
    weighted = [
        name for name, each in zip(names, () if weights is None else weights, strict=False) if each not in (0, 1)
    ]
    met_by_zero = [setup.owners[at] for at, need in setup.needs.items() if need.target(1.0).gap(0) <= 0]
    return {
        F.AT_MOST: _each(
            "`at_most` for", (setup.owners[at] for at, need in setup.needs.items() if need.at_most is not None)
        ),
        F.MET_BY_ZERO: _each("a target that 0 meets, on", met_by_zero),
        F.GATE: _each("`only_if` on", (spec.name for spec in setup.rewards if spec.gates)),
        F.RANKING: _each("the ranking judge", (spec.name for spec in setup.rewards if spec.ranks)),
        F.AWAITED: _each(
            "a curriculum after", (each.after for each in setup.schedules.values() if isinstance(each, Curriculum))
        ),
        F.WEIGHT: _each("a weight for", weighted),
        F.CURRICULUM: any(isinstance(each, Curriculum) for each in setup.schedules.values()),
        F.STANDARDISED: _each(f"{estimator.name}'s scaling of", divided if estimator.built_in else ()),
    }


def _each(words: str, rewards: Iterable[str] | None) -> dict[str, str]:
    return {name: f"{words} {name!r}" for name in rewards or ()}
