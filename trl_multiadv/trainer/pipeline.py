"""Choose each stage from the checked options, and pass a batch through them."""

from collections.abc import Callable

from torch import Tensor, nn

from ..combinations import F, refuse_clashes
from ..schedules import WeightSchedules
from ..targets.bounds import KL
from ..targets.kl_budget import KlBudget
from ..targets.summary import HOW_TO_ENSURE
from .attach.adapter import TRL
from .credit.completions import EstimatorCredit
from .credit.tokens import CriticCredit
from .credit.turns import TurnCredit
from .guards.movement import Movement
from .objectives import OBJECTIVES
from .objectives.policy_gradient import PolicyGradient
from .objectives.regression import Regression
from .objectives.token_budget import TokenBudget
from .options.model import check_trainable, tied_embeddings_warning
from .record.recorder import Recorder
from .rollout import Batch, Inputs, as_compared, tensors, trim_advantages
from .setup import Setup
from .sources.dynamic_sampling import DynamicSampling
from .sources.evaluation import Evaluation
from .sources.generation import Generation
from .sources.recorded.source import RecordedRollouts
from .speed.fast_path import FastPath
from .speed.skipping import idle_rows
from .stages import Assignment, Credit, Objective, RolloutSource, Stateful, WeightPolicy
from .steering.control import TargetControl


class Pipeline:
    def __init__(self, trl: TRL, setup: Setup, fast: FastPath) -> None:
        self._trl, self._setup = trl, setup
        self.record = Recorder(trl, setup)
        self.generation = Generation(trl, setup, self.record.warn, fast.logprobs)
        self.evaluation = Evaluation(trl, self.generation)
        sampling = DynamicSampling(trl, setup, self.generation, self.record.warn)
        schedules = WeightSchedules(setup.schedules, setup.names)
        self.control = TargetControl(trl, fast, setup, self.record.warn)

        self.source: RolloutSource = sampling if setup.options.dynamic_sampling else self.generation
        self.schedules: WeightPolicy = schedules
        self.credit: Credit = TurnCredit(setup) if setup.per_turn else EstimatorCredit(setup)
        self.learning: dict[str, Stateful] = {}  # Their state holds tensors, so each has a file in a checkpoint.
        if setup.estimator.method.needs_critic:
            self.credit = credit = CriticCredit(trl, fast, setup)
            self.learning["critic"] = credit.critic
        loss = Regression if setup.options.recorded_rollouts else OBJECTIVES.get(trl.loss_type) or PolicyGradient
        self.objective: Objective = loss(trl, fast, setup, self.record.logs)
        if tokens := setup.options.micro_batch_tokens:
            self.objective = TokenBudget(trl, fast, self.record.logs, tokens, self.objective)
        self.stateful: dict[str, Stateful] = {
            "schedules": schedules,
            "dynamic_sampling": sampling.more,
            "targets": self.control.controller,
            "target_warnings": self.control.warnings,
            "advice": self.record.advisor,
            "warnings": self.record.warnings,
        }
        if setup.needs:
            self.stateful["steering"] = self.control
        if self.generation.judges.rankings:
            self.stateful["rivals"] = self.generation.judges
        self.recorded: RecordedRollouts | None = None
        if path := setup.options.recorded_rollouts:
            self.source = self.recorded = self.stateful["recorded"] = RecordedRollouts(
                trl, setup, path, self.record.warn
            )
        self.kl_budget: KlBudget | None = None
        if budget := setup.options.kl_budget:
            self.kl_budget = self.stateful["kl_budget"] = KlBudget(budget, trl.beta)
        self.movement = Movement(trl, setup, self.record.warn)
        self._new_batch: Batch | None = None

    def check_start(self) -> None:
        """Refuse a run that would train nothing, or fail on a prompt, before it touches a file."""
        check_trainable(self._trl.model)
        templated = not self._setup.uses.get(F.ROLLOUT_FUNC)
        for warning in (tied_embeddings_warning(self._trl.model), templated and self.generation.check_prompts()):
            if warning:
                self.record.warn(warning)

    def batch(self, inputs: Inputs) -> Batch:
        trl, training = self._trl, self._trl.training
        scheduled = self._scheduled()
        source = self.source if training else self.evaluation
        rollout, sampled = source.rollouts(inputs, scheduled[: len(trl.reward_names)])
        rollout, *sampled = map(self._setup.with_parts, [rollout, *sampled])
        refuse_clashes(
            {**self._setup.uses, F.IMAGES: "pixel_values" in rollout.batch, F.ROUTER_LOSS: trl.aux_loss_enabled}
        )
        if training:
            self.schedules.observe([as_compared(each.grouped_rewards) for each in sampled])

        def record(weights: Tensor, whole: Assignment) -> None:
            self.record.add(rollout, sampled, weights, whole, self.control.targets)

        rollout.batch["advantages"] = self.control.assign(self.credit, rollout, sampled, scheduled, record).advantages
        self.objective.prepare(rollout, scheduled)
        if training:
            self.movement.observe(rollout.batch, bool(trl.gather(~idle_rows(tensors(rollout.batch))).any()))
            self._new_batch = rollout.batch
        return rollout.batch

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        trl, budget, logs = self._trl, self.kl_budget, self.record.logs
        if budget is None or not trl.training:
            return self.objective.loss(model, batch)
        trl.beta = budget.update(self.control.aim.further.get(KL, 0.0))
        loss = self.objective.loss(model, batch)
        if trl.accelerator.sync_gradients:  # Until the step's last micro-batch, its metrics may be logged anew.
            for kl in logs.since("kl", -trl.accumulation_steps):
                budget.observe(kl)
        logs.add({"beta": budget.beta})
        return loss

    def prices(self) -> dict[str, float]:
        prices = self.control.controller.prices(self._scheduled())
        return prices | ({KL: self.kl_budget.beta} if self.kl_budget else {})

    def _scheduled(self) -> Tensor:
        return self.schedules.weights(self._setup.base_weights(self._trl.reward_weights), self._trl.state.global_step)

    def finish(self) -> None:
        control = self.control
        if self._trl.args.load_best_model_at_end and control.targets and self._trl.state.best_metric is None:
            self.record.warn("No checkpoint met the targets in evaluation, so the last one is kept.")
        if not self._setup.options.ensures:  # Otherwise the validation prompts have had the last word.
            for warning in control.warnings.finish(control.targets, control.controller.multipliers):
                self.record.warn(f"{warning} {HOW_TO_ENSURE}")

    def micro_batch(self, take: Callable[[], Batch]) -> Batch:
        """`take` is TRL's step, which asks for a new batch when the last one is used up."""
        trl, self._new_batch = self._trl, None
        with self.generation.accounted_for():
            inputs = take()
        batch, self._new_batch = self._new_batch, None
        if batch is None or trl.micro_batches is None:
            return inputs
        for each in trl.micro_batches:
            trim_advantages(each)
        trl.micro_batches = arranged = self.objective.arrange(batch, trl.micro_batches)
        return arranged[trl.micro_steps % len(arranged)]
