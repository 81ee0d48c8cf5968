"""One pass over a reward log: sums for each step, and the few groups that are worth showing."""

import gc
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..transcripts import transcript
from . import reward_log
from .unsolved import Unsolved

EXAMPLES = 3
LATEST_GROUPS = 256
MOST_TASKS = 7
_CHUNK = 512

Group = dict[str, Any]


class Curve(NamedTuple):
    figure: str  # mean, varies, size, weight or length
    reward: str = ""
    task: str | None = None


class Example(NamedTuple):
    score: float
    group: Group
    row: int


@dataclass
class TrainingLog:
    completions: int = 0
    last: Group = field(default_factory=dict)
    tasks: list[str] = field(default_factory=list)
    parts: dict[Curve, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    """For each curve, arrays whose three rows are steps, sums and counts."""
    pushed: dict[str, list[Example]] = field(default_factory=lambda: defaultdict(list))
    lowered: dict[str, list[Example]] = field(default_factory=dict)
    """Like `pushed`, but down, and only for rewards that give reasons."""
    disputed: list[Example] = field(default_factory=list)
    unsolved: Unsolved = field(default_factory=Unsolved)
    latest: deque[Group] = field(default_factory=lambda: deque(maxlen=LATEST_GROUPS))
    """The last groups that have text."""

    def add(self, groups: list[Group]) -> None:
        """Take in groups of one shape. Arithmetic on whole chunks is what makes a long log quick."""
        first, self.last = groups[0], groups[-1]
        names = list(first["rewards"])
        steps, places = np.unique(np.array([group["step"] for group in groups], dtype=float), return_inverse=True)

        def table(key: str) -> np.ndarray:
            """[rewards, groups, ...], with NaN for null."""
            return np.array([[group[key][name] for group in groups] for name in names], dtype=float)

        def tally(curve: Curve, values: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> None:
            values = values.reshape(len(groups), -1)[chosen]
            sums = np.nansum(values, 1), (~np.isnan(values)).sum(1)
            self.parts[curve].append(np.array([steps, *(np.bincount(places[chosen], x, len(steps)) for x in sums)]))

        rewards = table("rewards")
        self.completions += rewards[0].size
        means = {Curve("mean", name): values for name, values in zip(names, rewards, strict=True)}
        if "lengths" in first:
            means[Curve("length")] = np.array([group["lengths"] for group in groups], dtype=float)
        tasks = np.array([group.get("task") for group in groups], dtype=object)
        new = [task for task in dict.fromkeys(tasks) if task is not None and task not in self.tasks]
        self.tasks = [*self.tasks, *new][:MOST_TASKS]
        for curve, values in means.items():
            tally(curve, values)
            for task in self.tasks:
                tally(curve._replace(task=task), values, tasks == task)

        spread = np.fmax.reduce(rewards, -1) - np.fmin.reduce(rewards, -1)
        for name, varies in zip(names, np.sign(spread), strict=True):
            tally(Curve("varies", name), varies if rewards.shape[-1] > 1 else varies * np.nan)
            if "weights" in first:
                tally(Curve("weight", name), np.array([group["weights"][name] for group in groups], dtype=float))

        if "row" in first:
            self.unsolved.add(groups, names, rewards)
        if "completions" in first:
            self.latest.extend(groups)
        if first.get("contributions"):
            contributions = table("contributions")
            for name, values in zip(names, contributions, strict=True):
                sizes = [reward_log.turn_sizes(group, name) for group in groups] if "turns" in first else values
                tally(Curve("size", name), np.abs(sizes))
                if "completions" in first:
                    self.pushed[name] = _best(self.pushed[name], groups, values)
                if "reasons" in first and any(name in group["reasons"] for group in groups):
                    self.lowered[name] = _best(self.lowered.get(name, []), groups, -values)
            if "completions" in first:
                # What the rewards' terms cancel of each other, in the completion where that is most.
                cancelled = np.minimum(contributions.clip(min=0).sum(0), -contributions.clip(max=0).sum(0))
                self.disputed = _best(self.disputed, groups, cancelled)


def read_training_log(folder: Path) -> TrainingLog:
    log, path = TrainingLog(), folder / reward_log.FILE_NAME
    collecting = gc.isenabled()
    gc.disable()  # Parsed lines hold no cycles, and looking for some would take a third of the time.
    try:
        for chunk in _chunks(path) if path.is_file() else ():
            log.add(chunk)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        if str(path) in str(error):
            raise
        raise ValueError(f"{path} has a damaged line: {error!r}.") from error
    finally:
        if collecting:
            gc.enable()
    return log


def _chunks(path: Path) -> Iterator[list[Group]]:
    def shape(group: Group) -> tuple[object, ...]:
        """A resumed run may have other rewards, or another number of generations."""
        return *map(len, group["rewards"].values()), *group["rewards"], *group

    for _, alike in groupby(reward_log.read_groups(path), shape):
        while chunk := list(islice(alike, _CHUNK)):
            yield chunk


def _best(kept: list[Example], groups: list[Group], scores: np.ndarray) -> list[Example]:
    """The completions with the highest positive scores: one a group, each text once, and the later of equals."""
    best = scores.max(1)
    chosen = [index for index in np.argsort(best, kind="stable")[::-1][: 4 * EXAMPLES] if best[index] > 1e-6]
    new = [Example(float(best[index]), groups[index], int(scores[index].argmax())) for index in chosen]
    distinct: dict[str, Example] = {}
    for example in sorted(new + kept, key=lambda each: -each.score):
        distinct.setdefault(transcript(example.group["completions"][example.row]), example)
    return list(distinct.values())[:EXAMPLES]
