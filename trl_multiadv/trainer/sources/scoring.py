"""Score this rank's completions through TRL, and turn a failure on one rank into an error on every rank."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from accelerate.utils import gather, gather_object
from torch import Tensor, nn

from ...credentials import masked, remember_secrets
from ...rewards.scorer import Keywords, Result, RewardError, Scorer, describe
from ...rewards.spec import RewardSpec
from ...rewards.values import GateFailed, Scores, Unscored
from ..attach.adapter import RewardView, moved, without_message
from ..rollout import Inputs


class BatchScores(NamedTuple):
    rewards: Tensor  # [completions of all ranks, rewards], NaN for missing
    unscored: Tensor  # Of the same shape: where a reward applies, and its score could not be had.
    gate_failed: Tensor
    own: list[Scores]  # By reward, this rank's values as they were given, before TRL rounded them.


class Scoring:
    def __init__(self, trl: RewardView, specs: Sequence[RewardSpec], task_column: str | None) -> None:
        self._trl, self._task_column, self._scorer = trl, task_column, Scorer(specs, task_column)
        self._kept: list[list[Result]] | None = None

    def score(
        self, rows: Inputs, prompts: Sequence[object], completions: Sequence[object], ids: Sequence[Sequence[int]]
    ) -> BatchScores:
        """A rank with a failure still takes part in gathering."""
        trl, accelerator, specs = self._trl, self._trl.accelerator, self._scorer.specs
        when = f"step {trl.state.global_step + 1}" if trl.training else "an evaluation batch"
        where = when if accelerator.num_processes == 1 else f"{when} on rank {accelerator.process_index}"
        results: list[Result] = []
        errors: list[RewardError] = []

        def column(index: int, /, **batch: object) -> Scores:
            if not results:
                results.extend(self._scorer.score(batch, where, trl.wait))
            return [0.0] * len(ids) if results[index].error and self._kept is None else results[index].values

        functions = [
            trl.reward_funcs[at] if spec.scored_by_trl else partial(column, at) for at, spec in enumerate(specs)
        ]
        try:
            is_meant = all(spec.tasks is not None for spec in specs)  # A task may have no reward.
            with without_message("All reward functions returned None") if is_meant else nullcontext():
                rewards = trl.calculate_rewards(functions, rows, prompts, completions, ids)
        except Exception as error:
            models = [
                repr(spec.name) for spec, each in zip(specs, functions, strict=True) if isinstance(each, nn.Module)
            ]
            if not models:
                raise
            errors.append(RewardError(f"Reward model {' or '.join(models)} {describe(error, where)}"))
            errors[0].__cause__, rewards = error, gather(torch.zeros(len(ids), len(specs), device=trl.device))
        if self._kept is None:
            errors += [each.error for each in results if each.error]
        else:
            self._kept.append(results)
        raise_first(errors, specs)
        if getattr(rewards, "shape", None) != (shape := (len(ids) * accelerator.num_processes, len(specs))):
            raise moved(f"_calculate_rewards did not return the rewards of all processes, shaped {list(shape)}")
        check_finite(rewards, [spec.name for spec in specs], when)
        own = [each.values for each in results]
        flags = torch.zeros(*rewards.shape, 2, dtype=torch.bool)
        if any(spec.judge or spec.gates or spec.is_model for spec in specs):
            kinds = [
                [[isinstance(v, Unscored), isinstance(v, GateFailed)] for v in row] for row in zip(*own, strict=True)
            ]
            flags = torch.tensor(gather_object(kinds))
        return BatchScores(rewards, flags[..., 0], flags[..., 1], own)

    def attempt(self, spec: RewardSpec, batch: Keywords, where: str) -> Result:
        """One reward alone, on text that no model wrote."""
        return Scorer([spec], self._task_column).score(batch, where, self._trl.wait)[0]

    @contextmanager
    def tolerant(self) -> Iterator[list[list[Result]]]:
        """Within this, a reward that fails gives None. The list gains each batch's results."""
        self._kept = []
        try:
            yield self._kept
        finally:
            self._kept = None


def raise_first(errors: Sequence[RewardError], specs: Sequence[RewardSpec]) -> None:
    """Every rank must call this, and all raise if one has an error."""
    if errors:  # A reward may hold a key as a keyword or an attribute, or read it from the environment.
        functions = [each.func for spec in specs for each in spec.with_gates()]
        remember_secrets([getattr(each, "keywords", None) or getattr(each, "__dict__", None) for each in functions])
    if messages := gather_object([masked(str(error)) for error in errors[:1]]):
        cause = errors[0].__cause__ if errors else None
        shown = "".join(traceback.format_exception(cause))
        raise RewardError(masked(str(errors[0])) if errors else messages[0]) from (
            cause if masked(shown) == shown else None
        )


def check_finite(rewards: Tensor, names: Sequence[str], when: str) -> None:
    if rewards.isinf().any():
        row, column = rewards.isinf().nonzero()[0].tolist()
        raise RewardError(
            f"Reward {names[column]!r} returned {rewards[row, column].item()} for completion {row} of {when}. "
            "Return a finite number (below 3e38), or None where it does not apply."
        )
