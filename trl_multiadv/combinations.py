"""The one table of what cannot be combined. The manual's copy is made from it."""

from collections.abc import Mapping
from enum import Enum
from itertools import product


class Feature(Enum):
    """Each value is the feature's name in the manual."""

    RECORDED = "`recorded_rollouts`"
    OWN_LOSS = "PACS or ROVER"
    PACS = "PACS"
    LOSS_TYPE = "`loss_type` or Liger"
    LOSS_OPTION = "options of TRL's loss, such as `epsilon`"
    BETA = "`beta`"
    SEQUENCE_RATIO = "`importance_sampling_level='sequence'`"
    ROUTER_LOSS = "a router's auxiliary loss"
    ESTIMATOR = "a choice of estimator"
    CRITIC = "`gae`"
    MAXRL = "`maxrl`"
    OWN_ESTIMATOR = "your own estimator"
    GROUP_BASELINE = "an estimator with a group's baseline"
    GROUP_OF_ONE = "`num_generations=1`"
    DYNAMIC_SAMPLING = "`dynamic_sampling`"
    TASKS = "`task_column`"
    SHARES = "`task_shares`"
    DROPPED_COLUMNS = "`remove_unused_columns`"
    STREAM = "a streaming dataset"
    IMAGES = "images"
    VLLM = "`use_vllm`"
    VLLM_CORRECTION = "vLLM's importance weights"
    CONTINUOUS_BATCHING = "continuous batching"
    STOP_STRINGS = "`stop_strings`"
    MASK_TRUNCATED = "`mask_truncated_completions`"
    PREFILL = "`continue_final_message`"
    AGENT = "tools or an environment"
    ROLLOUT_FUNC = "`rollout_func`"
    PLAIN_PROMPTS = "`prompt_format: plain`"
    QUANTIZED = "quantized weights"
    SAVED_ADAPTER = "a saved adapter"
    FULL_TRAINING = "`use_peft: false`"
    SHARDING = "FSDP or DeepSpeed"
    DEEPSPEED = "DeepSpeed"
    WARM_START = "`warm_start`"
    CONVERSATION = "`conversation`"
    ENVIRONMENT = "`environment`"
    SCORING_ONLY = "`eval`, `check` or `frontier`"
    VALIDATION = "`validation_size`"
    KL_BUDGET = "`kl_at_most`"
    MOVING_REFERENCE = "`sync_ref_model`"
    CUDA_GRAPHS = "`use_cuda_graphs`"
    TOKEN_BUDGET = "`micro_batch_tokens`"
    TRL_PATH = "`use_fast_path=False`"
    ENTROPY_OPTION = "an entropy bonus or `top_entropy_quantile`"
    ASYNC = "`async_loop`"
    START = "a bound with `start`"
    TASK_BOUND = "a bound for each task"
    # These belong to single rewards.
    TARGET = "a target"
    AT_MOST = "`at_most`"
    MET_BY_ZERO = "a target that 0 meets"
    GATE = "`only_if`"
    WEIGHT = "a weight"
    NEGATIVE_WEIGHT = "a negative weight"
    SCHEDULE = "a schedule"
    CURRICULUM = "a curriculum"
    NOISE = "`reward_noise`"
    STANDARDISED = "a standardised reward"
    PER_TURN = "a per-turn reward"
    RANKING = "a judge with `mode: rank`"
    AWAITED = "a curriculum that waits for it"


F = Feature
_SUM = "Instead, have {named} return each completion's sum."
# In a reason, {0} and {1} are the two features as the user gave them, and {reward} or {named} is their reward.
CLASHES: list[tuple[Feature, list[Feature], str]] = [
    (F.RECORDED, [F.TARGET, F.CURRICULUM], "{1} steers by the model's own samples. Use weights, or a linear schedule."),
    (F.RECORDED, [F.VALIDATION, F.KL_BUDGET], "{1} judges the model by its own samples."),
    (F.RECORDED, [F.DYNAMIC_SAMPLING, F.SHARES, F.VLLM, F.AGENT, F.ROLLOUT_FUNC], "Nothing is generated for training."),
    (F.RECORDED, [F.LOSS_TYPE, F.LOSS_OPTION], "A dump has a loss of its own, so {1} would have no effect."),
    (
        F.RECORDED,
        [F.CRITIC],
        "A dump has one advantage a completion. Use an estimator without a critic.",
    ),
    (F.RECORDED, [F.PER_TURN], "A dump has no turns. Return one number a completion."),
    (F.OWN_LOSS, [F.ESTIMATOR], "The loss has its own target. Remove `estimator` and `estimator_kwargs`."),
    (F.OWN_LOSS, [F.KL_BUDGET], "The loss has no KL term."),
    (F.OWN_LOSS, [F.LOSS_OPTION, F.BETA], "The loss has no clipping, KL or entropy term, so {1} would have no effect."),
    (
        F.OWN_LOSS,
        [F.VLLM_CORRECTION],
        "The loss has no use for them. Set `vllm_importance_sampling_correction=False`.",
    ),
    (F.OWN_LOSS, [F.PER_TURN], "{0} has one target for a whole completion. " + _SUM),
    *(
        (loss, [F.IMAGES, F.ROUTER_LOSS], "The loss reads only text. With a router, set `router_aux_loss_coef=0`.")
        for loss in (F.RECORDED, F.OWN_LOSS)
    ),
    (F.PACS, [F.TARGET], "PACS reads rewards as labels from 0 to 1, which `reward_targets` cannot weight."),
    (F.PACS, [F.NOISE, F.NEGATIVE_WEIGHT], "PACS reads rewards as labels, which cannot be negative or corrected."),
    (
        F.GROUP_OF_ONE,
        [F.OWN_LOSS, F.GROUP_BASELINE],
        "{1} compares the completions of one prompt. Raise `num_generations`, or use `gae` or `reinforce_plus_plus`.",
    ),
    (F.GROUP_OF_ONE, [F.DYNAMIC_SAMPLING], "dynamic_sampling compares the completions of one prompt."),
    (F.SEQUENCE_RATIO, [F.CRITIC], "Each token has its own advantage, which one ratio would average away."),
    (F.SEQUENCE_RATIO, [F.PER_TURN], "One ratio for all tokens would average the turns' advantages away. " + _SUM),
    (F.CRITIC, [F.IMAGES], "The critic reads only text."),
    (F.CRITIC, [F.NOISE], "The critic's baseline and scaling cancel the correction."),
    (F.NOISE, [F.PER_TURN], "The correction is for 0/1 rewards, and the sums of {reward} over turns are not."),
    (F.NOISE, [F.OWN_ESTIMATOR], "Only built-in estimators are known not to cancel the correction."),
    (F.NOISE, [F.MAXRL], "{1} cannot take the negative values of a corrected reward."),
    (
        F.NOISE,
        [F.STANDARDISED],
        "Dividing by a standard deviation cancels the correction. Use `rloo`, `dr_grpo` or `shrinkage`, or "
        "`advantage_sum` or `decoupled_shrinkage` with scale `none` for {reward}.",
    ),
    (F.TARGET, [F.WEIGHT], "The target steers {reward}, so its weight would be ignored. Leave it at 1."),
    (F.TARGET, [F.SCHEDULE], "The target steers {reward}, so its schedule would be ignored."),
    (F.TARGET, [F.NOISE], "The target would hold for the noisy labels."),
    (
        F.RANKING,
        [F.TARGET, F.AWAITED, F.NOISE],
        "A rank's score has no meaning outside its group. Use `mode: score` or `mode: rubric`.",
    ),
    (F.RANKING, [F.GROUP_OF_ONE], "A group of one cannot be ranked. Raise `num_generations`."),
    (F.GATE, [F.MET_BY_ZERO], "Failing the gate scores 0, and so would meet the target. Remove `only_if`."),
    (
        F.CONVERSATION,
        [F.AGENT, F.ROLLOUT_FUNC, F.RECORDED],
        "Both would make the completions. Let `step` run any tools.",
    ),
    (
        F.CONVERSATION,
        [F.IMAGES, F.PREFILL, F.CONTINUOUS_BATCHING],
        "Its turns are plain replies in text, from `generate` or vLLM.",
    ),
    (F.WARM_START, [F.DEEPSPEED], "It keeps its own copy of the weights. Use DDP or FSDP2."),
    (
        F.WARM_START,
        [F.ENVIRONMENT, F.RECORDED],
        "{1} has prompts of its own. Run TRL's SFTTrainer first, and name its model.",
    ),
    (F.KL_BUDGET, [F.MOVING_REFERENCE], "The KL is measured from the starting model, which {1} would replace."),
    (F.MAXRL, [F.AT_MOST], "The bound gives {reward} a negative weight, and no total may be negative. Use `gdpo`."),
    (F.STREAM, [F.DYNAMIC_SAMPLING, F.SHARES], "{1} draws prompts by index."),
    (F.DYNAMIC_SAMPLING, [F.IMAGES], "Batches with images cannot be merged."),
    (F.TASKS, [F.DROPPED_COLUMNS], "{1} would remove the column."),
    (F.AGENT, [F.PLAIN_PROMPTS], "Tools work through the chat template. Remove prompt_format: plain."),
    (F.STOP_STRINGS, [F.MASK_TRUNCATED, F.AGENT], "TRL takes a turn without an end token for one that was cut off."),
    (F.STOP_STRINGS, [F.CONTINUOUS_BATCHING], "That engine ignores them."),
    (F.PREFILL, [F.AGENT, F.IMAGES, F.RECORDED], "Only a plain chat reply can be continued."),
    (F.FULL_TRAINING, [F.QUANTIZED, F.SAVED_ADAPTER], "Only an adapter can be trained here. Set use_peft: true."),
    (F.CUDA_GRAPHS, [F.VLLM, F.CONTINUOUS_BATCHING, F.TRL_PATH], "Only the fast path's decoder is captured."),
    (
        F.TOKEN_BUDGET,
        [F.OWN_LOSS, F.ENTROPY_OPTION],
        "That loss needs more of a pass than each row's log-probabilities.",
    ),
    (F.TOKEN_BUDGET, [F.IMAGES, F.ROUTER_LOSS], "Only text is cut. With a router, set `router_aux_loss_coef=0`."),
    (F.TOKEN_BUDGET, [F.TRL_PATH], "TRL's own path cuts by rows."),
    (F.ASYNC, [F.CRITIC, F.PER_TURN], "TRL's asynchronous trainer takes one advantage for a whole rollout."),
    (F.ASYNC, [F.START], "The loop cannot score the starting model. Give a number."),
    (F.ASYNC, [F.TASK_BOUND], "The loop knows no tasks. Bound a reward that is None on the other tasks."),
    (F.SCORING_ONLY, [F.SHARDING], "The command does not shard the model. Launch it without sharding."),
]

Uses = Mapping[Feature, object]
"""For each feature: something false if it is unused, the words that name it in an error, or those by reward."""


def refuse_clashes(uses: Uses) -> None:
    """Two features of single rewards clash only in the same reward."""

    def named(feature: Feature) -> Mapping[str | None, str]:
        use = uses.get(feature) or {}
        return use if isinstance(use, Mapping) else {None: use if isinstance(use, str) else feature.value}

    for first, others, reason in CLASHES:
        for second in others:
            for (own, left), (other, right) in product(named(first).items(), named(second).items()):
                if own is None or other is None or own == other:
                    why = reason.format(left, right, reward=repr(own or other), named=f"reward {own or other!r}")
                    raise ValueError(f"{left} cannot take {right}. {why}")
