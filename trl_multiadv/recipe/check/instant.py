"""The tests that need no sample and cost no call: each reward on the references and on junk. `train` runs them too."""

import socket
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from datasets import Dataset

from ...randomness import isolated_rng
from ...rewards.scorer import Result
from ...rewards.spec import RewardSpec
from ...runs.own_options import texts_in
from ...trainer.for_recipes import MultiAdvTrainer
from ..build.recipe import Recipe
from .answer_problems import judge_answers
from .call_problems import judge_calls
from .findings import Finding
from .probes import Probed, choose_rows, columns_read, probe_task, rewards_of
from .scoring import Bench

SECONDS = 10  # For each reward.


class _NotFree(BaseException):
    """It is no `Exception`, so that neither a reward's retries nor our guard take it for a failure."""


class _FreeBench(Bench):
    """Gives up on a reward that opens a connection, before anything is sent, or that is slow."""

    def __init__(self, trainer: MultiAdvTrainer) -> None:
        super().__init__(trainer)
        self._seconds: dict[str, float] = defaultdict(float)

    def attempt(self, reward: RewardSpec, batch: Mapping[str, Any], where: str) -> Result:
        def refuse(*_: object) -> None:
            raise _NotFree

        if self._seconds[reward.name] > SECONDS:
            raise _NotFree
        connect, socket.socket.connect = socket.socket.connect, refuse  # type: ignore[method-assign]
        try:
            result = super().attempt(reward, batch, where)
        finally:
            socket.socket.connect = connect  # type: ignore[method-assign]
        self._seconds[reward.name] += result.seconds
        return result


def instant_findings(
    recipe: Recipe, trainer: MultiAdvTrainer, train: Dataset, given: str | None = None
) -> list[Finding]:
    """`given` is the user's choice of the column with references."""
    findings: list[Finding] = []
    column = recipe.mixture.column if recipe.mixture else None
    with isolated_rng(recipe.args.seed, recipe.args.device):
        # Without its gate, which may be a judge.
        free = [each.ungated for each in recipe.rewards if _may_be_free(each)]
        bench = _FreeBench(trainer)
        for task, rows in choose_rows(recipe, train, 0)[0].items():
            read: dict[str, list[str]] = {}
            for reward in rewards_of(free, task):
                with suppress(_NotFree):
                    read[reward.name] = columns_read(bench, reward, rows, column)
            for reward in (each for each in free if each.name in read):
                with suppress(_NotFree):
                    alone = replace(recipe, rewards=[reward])
                    for probed in probe_task(alone, bench, task, rows, read, given, {reward.name: []}):
                        failed = [failure_finding(recipe, reward, probed.failure)] if probed.failure else []
                        findings += failed or probe_findings(bench, probed, np.zeros(0), given)
    return list(dict.fromkeys(findings))


def probe_findings(bench: Bench, probed: Probed, sampled: np.ndarray, given: str | None) -> list[Finding]:
    if probed.trial is None:
        return []
    findings = [*judge_answers(probed, probed.trial, sampled, given is not None)]
    if probed.reward.use == "tool_call_accuracy":
        findings += judge_calls(bench, probed)
    about = f"Task {probed.task!r}: " if probed.task else ""
    return [replace(each, message=about + each.message) for each in findings]


def failure_finding(recipe: Recipe, reward: RewardSpec, failure: str, in_sample: bool = False) -> Finding:
    if ":" in reward.use:  # The error may quote an option, and the report shows it.
        for text in filter(lambda each: len(each) > 3, texts_in(reward.options)):
            failure = failure.replace(text, "***")
    # An agent's reward may count on tool calls or environments, which made-up text lacks.
    is_problem = in_sample or not recipe.agent
    advice = "That would stop training. Give text that it cannot read the lowest score."
    return Finding(
        reward.name, f"{failure.rstrip('.')}. {advice if is_problem else 'It may need tool calls.'}", is_problem
    )


def _may_be_free(reward: RewardSpec) -> bool:
    return not (reward.judge or reward.reads_environments or reward.reads_conversation or reward.is_model)
