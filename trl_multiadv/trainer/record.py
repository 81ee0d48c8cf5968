"""What is kept of each batch: the logged figures, TRL's table of completions, warnings and the reward log."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .. import reward_log
from ..estimators.explain import Explanation
from ..warning_log import WarningLog
from .adapter import TRL
from .advice import Advisor, small_batch_warning
from .checks import Setup
from .objectives.checks import OBJECTIVES
from .rollout import Placement, Rollout
from .stages import ByTurn
from .tasks import TaskWindow
from .uneven_window import UnevenWindow


class Record:
    def __init__(self, trl: TRL, setup: Setup) -> None:
        self._trl, self._setup = trl, setup
        self._windows = {mode: UnevenWindow(setup.names, setup.targets) for mode in ("train", "eval")}
        self._tasks = {"train": TaskWindow(setup.names), "eval": TaskWindow(setup.names)}
        self.warnings = WarningLog(trl.args.output_dir, trl.accelerator.is_main_process)
        mixed, recorded = setup.options.task_column is not None, bool(setup.options.recorded_rollouts)
        self.advisor = Advisor(setup.names, setup.estimator, mixed, recorded)
        self.batches = 0
        if warning := small_batch_warning(setup.estimator, trl.args.generation_batch_size // trl.num_generations):
            self.warn(warning)

    def announce_default(self) -> None:
        """A script that only changed its trainer's class has also changed its algorithm."""
        if self._trl.loss_type not in OBJECTIVES:
            self.warn(
                f"Rewards are combined by {self._setup.estimator.name}, which standardises each one, and not by TRL's "
                "plain sum. Pass estimator='reward_sum' for TRL's algorithm, or name an estimator to silence this."
            )

    def add(
        self,
        rollout: Rollout,
        sampled: Sequence[Rollout],
        explanation: Explanation,
        weights: Tensor,
        by_turn: ByTurn | None,
    ) -> None:
        trl, placement = self._trl, rollout.placement or self._generated(rollout)
        # TRL logged its own advantages; the table must show ours.
        advantages = explanation.advantages.flatten()[placement.trained].float().tolist()
        replace_last(trl.table["advantages"], advantages + [0.0] * placement.padding)
        self._windows[trl.mode].add(sampled, explanation, weights, by_turn, placement.real)
        tasks = [rollout.tasks[row] for row in placement.trained.tolist() if rollout.tasks]
        self._tasks[trl.mode].add(replace(rollout, tasks=tasks), sampled)
        if not trl.training:
            return
        self.warnings.step = trl.state.global_step + 1
        chosen = weights.clone()
        chosen[list(self._setup.targets)] = 0  # Targets have warnings of their own.
        for warning in self.advisor.observe(explanation, chosen, placement.outputs):
            self.warn(warning)
        self.batches += 1
        if self._keeps_log:
            groups = self._groups(rollout, placement, explanation, weights)
            if by_turn is not None:
                groups = _with_turns(groups, self._setup.names, rollout, by_turn)
            reward_log.append_groups(trl.args.output_dir, groups)

    def flush(self) -> None:
        """Hand the figures since the last log to TRL, in place of its own."""
        mode = self._trl.mode
        figures = self._windows[mode].flush() | self._tasks[mode].flush()
        self._trl.metrics[mode].update({name: [value] for name, value in figures.items()})

    def rewind(self, step: int, batches: int) -> None:
        """Go back to where training is about to go on from."""
        self.batches, self.warnings.step = batches, step
        if self._keeps_log and (aside := reward_log.rewind(self._trl.args.output_dir, step)) and not step:
            self.warn(f"The reward log of an earlier run in this folder was moved to {aside}.")

    def warn(self, message: str) -> None:
        self.warnings.warn(message)

    @property
    def _keeps_log(self) -> bool:
        return self._setup.options.log_rewards and self._trl.accelerator.is_main_process

    def _generated(self, rollout: Rollout) -> Placement:
        """Whole groups of one size, whose text is in TRL's table."""
        trl, count, size = self._trl, len(rollout.rewards), rollout.group_size
        texts, padding = (
            last(trl.table["completion"], count),
            len(rollout.batch["advantages"]) * trl.accelerator.num_processes - count,
        )
        groups = [texts[start : start + size] for start in range(0, count, size)]
        real, prompts = torch.ones(count // size, size, dtype=torch.bool), last(trl.table["prompt"], count)[::size]
        return Placement(real, torch.arange(count), prompts, groups, outputs=texts, padding=padding)

    def _groups(
        self, rollout: Rollout, placement: Placement, explanation: Explanation, weights: Tensor
    ) -> Iterator[dict[str, object]]:
        trl, names = self._trl, self._setup.names
        size = rollout.group_size
        lengths, truncated = (each.view(-1, size).tolist() for each in (rollout.lengths, rollout.truncated))
        per_reward = {"rewards": _short(explanation.rewards.mT)}
        if explanation.contributions is not None:
            per_reward["contributions"] = _short(explanation.contributions.mT)
        shared: dict[str, object] = {
            "estimator": self._setup.estimator.name,
            "weights": dict(zip(names, _short(weights), strict=True)),
        }
        if targets := self._setup.named_targets:
            shared["targets"] = {name: target.model_dump() for name, target in targets.items()}

        for index, advantages in list(enumerate(_short(explanation.advantages)))[placement.first_new :]:
            real, number = slice(int(placement.real[index].sum())), index - placement.first_new
            group: dict[str, object] = {"step": trl.state.global_step + 1, "batch": self.batches, "group": number}
            if rollout.tasks:
                group["task"] = rollout.tasks[index * size]
            group |= shared
            for key, values in per_reward.items():
                group[key] = {name: each[real] for name, each in zip(names, values[index], strict=True)}
            group |= {"advantages": advantages[real], "lengths": lengths[index][real]}
            if self._setup.options.log_reward_text:
                group |= {"prompt": placement.prompts[index], "completions": placement.completions[index]}
                group["truncated"] = truncated[index][real]
            yield group


def _with_turns(
    groups: Iterator[dict[str, object]], names: Sequence[str], rollout: Rollout, by_turn: ByTurn
) -> Iterator[dict[str, object]]:
    """Add `turns`, which has a list of the turns' values wherever the group has a value for a completion."""

    def by_name(tables: Sequence[Tensor]) -> dict[str, object]:
        columns = [_short(table.mT) for table in tables]
        return {name: [each[column] for each in columns] for column, name in enumerate(names)}

    size = rollout.group_size
    for index, group in enumerate(groups):
        rewards = rollout.turn_rewards[index * size : (index + 1) * size]
        cuts = [(index, row, slice(len(table))) for row, table in enumerate(rewards)]
        turns: dict[str, object] = {"rewards": by_name(rewards)}
        if by_turn.contributions is not None:
            turns["contributions"] = by_name([by_turn.contributions[cut] for cut in cuts])
        yield group | {"turns": turns | {"advantages": [_short(by_turn.advantages[cut]) for cut in cuts]}}


def last(column: deque[object], count: int) -> list[object]:
    return list(column)[-count:]


def replace_last(column: deque[object], values: Sequence[object]) -> None:
    for _ in range(min(len(values), len(column))):
        column.pop()
    column.extend(values)


def _short(values: Tensor) -> list:
    """Nested lists of the shortest decimals that give back the same float32, with None for NaN."""
    decimals: np.ndarray = values.detach().float().numpy().astype(str).astype(float).astype(object)
    decimals[values.isnan().numpy()] = None
    return decimals.tolist()
