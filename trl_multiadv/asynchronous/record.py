"""What the rollout process keeps: figures for TRL's logs, warnings, the reward log, and its state at each step.

It cannot see a checkpoint being saved. But a resume restores the model's version, so the state is kept by version.
"""

from pathlib import Path

import torch
from torch import Tensor
from trl.trainer.utils import redact_secrets

from ..runs import reward_log
from ..runs.files import LOOP_FILE, Json
from ..runs.warning_log import WarningLog
from ..trainer.record.groups import logged_groups
from ..trainer.rollout import Placement, Rollout
from ..trainer.setup import Setup
from ..trainer.stages import Assignment
from .adapter import Group, Loop, log_ratio
from .weights import StreamWeights


class LoopRecord:
    def __init__(self, loop: Loop, setup: Setup, weights: StreamWeights, folder: Path) -> None:
        self._loop, self._setup, self._weights, self._folder = loop, setup, weights, folder
        self._warnings = WarningLog(folder, is_main_process=True)
        self._version, self._groups = loop.model_version, 0

        # A run begins by sending its weights once more, so the checkpoint's version is the one before.
        resumed, saved = self._version - 1, Json()
        for line in reward_log.read_groups(folder / LOOP_FILE) if (folder / LOOP_FILE).is_file() else ():
            saved = line if line["version"] <= resumed else saved
        self._step = saved.get("step", 0) + self._steps(max(resumed - saved.get("version", 1), 0))
        self._batch = saved.get("batch", 1)
        weights.load_state_dict(saved)
        self._warnings.load_state_dict(saved)
        if resumed > 0 and not saved and setup.needs:
            self._warnings.warn(f"{folder} has no {LOOP_FILE} for this checkpoint, so targets' weights start afresh.")
        reward_log.rewind(folder, self._step, LOOP_FILE)
        if setup.options.log_rewards and (aside := reward_log.rewind(folder, self._step)) and not self._step:
            self._warnings.warn(f"The reward log of an earlier run in this folder was moved to {aside}.")
        self._save()

    def advance(self) -> None:
        """If new weights have been sent, end the batch."""
        if (version := self._loop.model_version) == self._version:
            return
        self._step += self._steps(version - self._version)
        self._version, self._batch, self._groups = version, self._batch + bool(self._groups), 0
        self._warnings.step = self._step
        for warning in self._weights.end_batch():
            self._warnings.warn(warning)
        self._save()

    def add(self, group: Group, weights: Tensor, credit: Assignment) -> None:
        parts = credit.explanation.contributions
        for column, name in enumerate(self._setup.names):
            log_ratio(self._loop, f"rewards/{name}/weight", weights[column].item(), 1)
            if parts is not None and parts.any():
                sizes = parts[..., column].abs().sum().item(), parts.abs().sum().item()
                log_ratio(self._loop, f"rewards/{name}/share", *sizes)
        if self._setup.options.log_rewards:
            size = len(group.completions)
            whole = Placement(torch.ones(1, size, dtype=torch.bool), torch.arange(size))
            (line,) = logged_groups(
                self._setup, self._rollout(group, credit), whole, weights, credit, self._weights.targets
            )
            when = {"step": self._step + 1, "batch": self._batch}
            reward_log.append_groups(self._folder, [when | line | {"group": self._groups}])
        self._groups += 1

    def _rollout(self, group: Group, credit: Assignment) -> Rollout:
        ids, endings = group.completions_ids, {*self._loop.eos_token_ids, self._loop.tokenizer.pad_token_id}
        lengths, truncated = [len(each) for each in ids], [bool(each) and each[-1] not in endings for each in ids]
        shown = self._setup.options.log_reward_text
        return Rollout(
            {},
            credit.explanation.rewards[0],
            torch.tensor(lengths),
            torch.tensor(truncated),
            len(ids),
            slice(None),
            prompts=redact_secrets(group.prompts[:1]) if shown else (),
            completions=redact_secrets(group.completions) if shown else (),
            indices=[group.row_index],
        )

    def _steps(self, versions: int) -> int:
        return versions * self._loop.config.weight_sync_steps

    def _save(self) -> None:
        line = {"version": self._version, "step": self._step, "batch": self._batch}
        line |= self._weights.state_dict() | self._warnings.state_dict()
        reward_log.append_groups(self._folder, [line], LOOP_FILE)
