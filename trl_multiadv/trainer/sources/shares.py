"""Draw each task's prompts in proportion to its share, whatever its number of rows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from heapq import merge
from itertools import count, islice
from typing import Protocol

import numpy as np

from ...data.task_rows import rows_by_task
from ..attach.adapter import RunView
from ..setup import Setup


class Sampler(Protocol):
    def __iter__(self) -> Iterator[int]: ...

    def __len__(self) -> int: ...


def in_turn(shares: Mapping[str, float]) -> Iterator[str]:
    """Tasks without end, each evenly spaced (Sainte-Laguë's method), so that even a short stretch keeps the shares."""

    def turns(task: str) -> Iterator[tuple[float, str]]:
        return (((number + 0.5) / shares[task], task) for number in count())

    return (task for _, task in merge(*(turns(task) for task in shares if shares[task])))


class TaskRows:
    """Goes through each task's rows again and again, in a new order each time. Every rank gets the same.

    Two `stream` numbers give unrelated orders.
    """

    def __init__(self, trl: RunView, column: str, stream: int) -> None:
        self._rows = rows_by_task(trl.train_dataset, column)
        self._seed, self._shuffles = [trl.args.seed, stream], trl.args.shuffle_dataset
        self._orders: dict[str, tuple[int, np.ndarray]] = {}

    def row(self, task: str, drawn: int) -> int:
        """The task's next row, after `drawn` others."""
        rows = self._rows[task]
        cycle, position = divmod(drawn, len(rows))
        if not self._shuffles:
            return rows[position]
        if task not in self._orders or self._orders[task][0] != cycle:
            self._orders[task] = cycle, np.random.default_rng([*self._seed, rows[0], cycle]).permutation(rows)
        return int(self._orders[task][1][position])


class SharesSampler:
    """TRL's sampler, with its repeats for generations and steps, but with our choice of rows.

    An epoch keeps its length. Each task goes on where the last epoch left it, so a large one is covered in time.
    """

    def __init__(self, pattern: Sampler, rows: TaskRows, shares: Mapping[str, float], epoch: int) -> None:
        self._pattern, self._rows, self._epoch = pattern, rows, epoch
        self._tasks, self._drawn = in_turn(shares), Counter[str]()

    def __len__(self) -> int:
        return len(self._pattern)

    def __iter__(self) -> Iterator[int]:
        # Beginning an epoch draws all of it, as with TRL's sampler. Resuming relies on that.
        rows = []
        for task in islice(self._tasks, self._epoch):
            rows.append(self._rows.row(task, self._drawn[task]))
            self._drawn[task] += 1
        places: dict[int, int] = {}
        return (rows[places.setdefault(index, len(places))] for index in self._pattern)


def with_shares(sampler: Sampler, trl: RunView, setup: Setup) -> Sampler:
    column, shares = setup.options.task_column, setup.options.task_shares
    if not column or not shares:
        return sampler
    prompts = trl.args.generation_batch_size // trl.num_generations
    # TRL drops an epoch's last batch if it is not full.
    return SharesSampler(sampler, TaskRows(trl, column, stream=0), shares, len(trl.train_dataset) // prompts * prompts)
