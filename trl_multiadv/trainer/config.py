"""GRPOConfig, with the choice of estimator and what builds on it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trl import GRPOConfig

from ..estimators.registry import ALL_ESTIMATORS, DEFAULT_ESTIMATOR
from ..targets.kl_budget import FIRST_BETA
from .attach.groups_of_one import allowing_one
from .attach.safe_config import BaseConfig

RECORDED_BETA = 0.1
_MAPPINGS = ("estimator_kwargs", "reward_targets", "reward_schedules", "reward_noise", "task_shares")


@dataclass(repr=False)
class MultiAdvConfig(BaseConfig):
    """Every option of `GRPOConfig`, and those below. `loss_type` also takes "pacs" and "rover"."""

    # On the command line, these are given as JSON.
    _VALID_DICT_FIELDS = [*GRPOConfig._VALID_DICT_FIELDS, *_MAPPINGS]  # noqa: RUF012

    estimator: str = field(
        default=DEFAULT_ESTIMATOR,
        metadata={
            "help": f"How rewards become an advantage: {', '.join(ALL_ESTIMATORS)}, or 'package.module:function'."
        },
    )
    estimator_kwargs: dict | str | None = field(
        default=None, metadata={"help": "Options of the estimator: eps, std, scale and clip, or gae's gamma and lam."}
    )
    use_fast_path: bool = field(
        default=True,
        metadata={"help": "Compute each prompt once per group. False gives TRL's own code path and sampling order."},
    )
    use_cuda_graphs: bool = field(
        default=False, metadata={"help": "Run each decoding step as a CUDA graph. Not yet measured on a GPU."}
    )
    micro_batch_tokens: int | None = field(
        default=None,
        metadata={"help": "The most tokens in one training pass, in place of so many rows. The gradient is the same."},
    )
    log_rewards: bool = field(
        default=True,
        metadata={"help": "Append every group's rewards and advantages to reward_log.jsonl in output_dir."},
    )
    log_reward_text: bool = field(default=False, metadata={"help": "Add prompts and completions to the reward log."})
    dynamic_sampling: bool = field(
        default=False,
        metadata={"help": "Replace groups in which no reward varies with new prompts until the batch is full (DAPO)."},
    )
    dynamic_sampling_reward: str | None = field(
        default=None,
        metadata={"help": "Keep a group only if this reward varies in it. By default, any reward will do."},
    )
    dynamic_sampling_rounds: int = field(
        default=10, metadata={"help": "The most batches that dynamic sampling generates to fill one."}
    )
    reward_schedules: dict | str | None = field(
        default=None,
        metadata={"help": "By reward name, a constant, linear, stepwise or curriculum factor on its weight."},
    )
    reward_noise: dict | str | None = field(
        default=None,
        metadata={"help": "By reward name, a verifier's false_positive_rate, false_negative_rate and correction."},
    )
    task_column: str | None = field(
        default=None, metadata={"help": "The column with each row's task. Rewards and length are also logged by task."}
    )
    task_shares: dict | str | None = field(
        default=None, metadata={"help": "By task, its relative share of the prompts, whatever its number of rows."}
    )
    pacs_beta: float = field(default=1.0, metadata={"help": "The scale of the log-ratio score in loss_type='pacs'."})
    reward_targets: dict | str | None = field(
        default=None,
        metadata={"help": "By reward name, at_least and/or at_most for its mean. Training then finds its weight."},
    )
    ensure_targets: bool = field(
        default=True, metadata={"help": "Train until validation prompts show the targets met, or say that they do not."}
    )
    ensure_targets_steps: int | None = field(
        default=None, metadata={"help": "The most further steps for ensure_targets. By default, the run's own number."}
    )
    validation_size: int | None = field(
        default=None,
        metadata={"help": "Prompts kept from training to judge models on. With targets, a quarter by default."},
    )
    # transformers' parser takes a union only if it has `str`.
    kl_at_most: dict | float | str | None = field(
        default=None,
        metadata={"help": "A bound on the mean KL a token from the starting model, or one for each task it names."},
    )
    recorded_rollouts: str | None = field(
        default=None,
        metadata={
            "help": "A file or folder of rollouts to train on, in place of generating. `beta` then sets how far the "
            f"model moves, and 0 stands for {RECORDED_BETA}."
        },
    )
    max_turns: int | None = field(default=None, metadata={"help": "The model's most turns in a conversation: 8."})
    max_step_seconds: float | None = field(
        default=None, metadata={"help": "The longest that a conversation's `reset` or `step` may take: 300."}
    )
    critic_learning_rate: float = field(default=1e-3, metadata={"help": "The learning rate of gae's critic."})
    critic_warmup_steps: int = field(
        default=0, metadata={"help": "With gae, the first steps in which only the critic learns."}
    )

    # TRL's default multiplies the ratios of all of a completion's tokens, which takes the weight from long ones.
    vllm_importance_sampling_mode: str = field(
        default="token_truncate", metadata=GRPOConfig.__dataclass_fields__["vllm_importance_sampling_mode"].metadata
    )

    def __post_init__(self) -> None:
        if isinstance(self.recorded_rollouts, os.PathLike):
            self.recorded_rollouts = os.fspath(self.recorded_rollouts)
        if self.recorded_rollouts and not self.beta:  # TRL keeps a reference model only where beta is not 0.
            self.beta = RECORDED_BETA
        if not isinstance(self.kl_at_most, Mapping | None) and not self.beta:
            self.beta = FIRST_BETA
        with allowing_one(self):
            super().__post_init__()

    # The config goes into checkpoints and experiment trackers, where a function such as a lambda cannot.
    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "estimator": self._estimator_name()}

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "estimator": self._estimator_name()}

    def _estimator_name(self) -> str:
        estimator = self.estimator
        return getattr(estimator, "__name__", type(estimator).__name__) if callable(estimator) else estimator
