"""The stage that gives each target its part in the update."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState

from ...replacing import replaced
from ...targets.controller import Aim, TargetWeights
from ...targets.directions import Directions
from ...targets.steering import Steering
from ...targets.warnings import TargetWarnings
from ..attach.adapter import TRL
from ..rollout import Rollout, as_compared
from ..setup import Setup
from ..speed.fast_path import FastPath
from ..stages import Assignment, Credit
from .mixing import by_token, kl_terms, mixed, plain_advantages
from .steerer import Steerer, obstacle

logger = logging.getLogger(__name__)


class TargetControl(TrainerCallback):
    def __init__(self, trl: TRL, fast: FastPath, setup: Setup, warn: Callable[[str], None]) -> None:
        self._trl, self._fast, self._setup, self._warn = trl, fast, setup, warn
        self._columns = list(setup.needs)
        self._names = [setup.names[column] for column in self._columns]
        self.targets, self.aim = setup.targets(), Aim()
        self.controller = TargetWeights(self._columns, setup.names, setup.estimator)
        self.warnings = TargetWarnings(self._columns, setup.names, setup.has_untrained_tasks)
        self.directions, self.steering = Directions(self._names), Steering(self._names)
        self.steerer: Steerer | None = None
        self.method: str | None = None  # "steering" or "controller", once training has begun.
        self._stored_method: str | None = None
        self._waiting: list[Callable[[], object]] = []  # A steered batch is recorded once its mix is known.
        self._hooks = ExitStack()

    def assign(
        self,
        credit: Credit,
        rollout: Rollout,
        sampled: list[Rollout],
        scheduled: Tensor,
        record: Callable[[Tensor, Assignment], None],
    ) -> Assignment:
        """What the loss is to use. `record` gets the weights and the whole of the advantages."""
        columns, training = self._columns, self._trl.training
        main = credit.assign(rollout, scheduled.index_fill(0, torch.tensor(columns, dtype=torch.long), 0))
        if not columns:
            record(scheduled, main)
            return main
        rounds, advantages = [as_compared(each.grouped_rewards) for each in sampled], plain_advantages(rollout, columns)
        everything = torch.cat([each.grouped_rewards for each in sampled])[..., columns].double()
        own = kl_terms(rollout, columns, self._setup.kl_columns)
        if training:
            self.directions.observe(everything, main.explanation.advantages, self._variances_at_budget(rollout))
            if self.steerer:
                self.controller.learn_units(torch.cat(rounds).double())
            else:  # Targets answer to this very batch. One batch of delay is enough to make them overshoot.
                self.controller.observe(rounds, self.targets, self.aim)
        terms = advantages * self.directions.scales

        def finish() -> Assignment:
            whole = mixed(main, rollout, columns, terms, self.controller.mix)
            record(self.controller.weights(scheduled), whole)
            for warning in self.warnings.observe(rounds, self.targets, self.controller.multipliers) if training else ():
                self._warn(warning)
            if own is None or (training and self.steerer):
                return whole
            added = own @ (self.directions.scales * self.controller.mix[1:]).to(own)
            return whole._replace(advantages=whole.advantages.view(len(added), -1) + added)

        if not (training and self.steerer):
            return finish()
        by_tokens = by_token(rollout, advantages) + (0 if own is None else own)
        self.steerer.prepare(rollout, by_tokens, everything, self.targets, self.aim)
        self._waiting.append(finish)
        return main

    @contextmanager
    def training(self) -> Iterator[None]:
        with self._hooks:
            try:
                yield
            finally:
                self.steerer, self._waiting = None, []

    def on_train_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        trl = self._trl
        if self._columns:
            self._choose_method()
        held = [each.get("target_advantages") for each in (trl.micro_batches or [])[:1]]
        if held and (0 if held[0] is None else held[0].size(-1)) != len(self._names) * bool(self.steerer):
            trl.micro_batches = None  # The checkpoint's batch was made for other targets.

    def on_optimizer_step(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self.steerer:
            self.steerer.gradients.clear()
        while self._waiting:
            self._waiting.pop(0)()

    def state_dict(self) -> dict[str, Any]:
        return {"method": self.method, **self.directions.state_dict(), **self.steering.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.directions.load_state_dict(state)
        self.steering.load_state_dict(state)
        self._stored_method = state.get("method")

    def _variances_at_budget(self, rollout: Rollout) -> dict[str, float]:
        """Of a KL's terms. Their own variance starts at 0, and would blow the first steps up."""
        budgets, tokens = self._setup.options.kl_budgets, rollout.lengths.float().mean().item()
        return {self._setup.names[at]: 2 * budgets[task] / tokens**2 for at, task in self._setup.kl_columns.items()}

    def _choose_method(self) -> None:
        trl, reason = self._trl, obstacle(self._trl, self._fast)
        if self._stored_method != "steering" and any(each.recent for each in self.controller.multipliers.values()):
            reason = reason or "the checkpoint's run used it"
        self.method = "controller" if reason else "steering"
        if trl.accelerator.is_main_process:
            held = (
                f"The PI controller holds the targets, since {reason}."
                if reason
                else "Each step is steered to the targets."
            )
            logger.warning(held)
        if reason:
            return
        steerer = self.steerer = Steerer(trl, self._fast, self._setup, self.steering, self.directions)
        self._hooks.enter_context(replaced(self._fast, "with_targets", steerer.gradients.score))
        hook = trl.plain_optimizer.register_step_pre_hook(lambda *_: steerer.step(self.targets, self._took))
        self._hooks.callback(hook.remove)

    def _took(self, mix: Tensor) -> None:
        for name, ratio in zip(self._names, (mix[1:] / mix[0]).tolist(), strict=True):
            self.controller.multipliers[name].set(ratio)
