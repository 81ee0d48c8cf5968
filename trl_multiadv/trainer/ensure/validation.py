"""The prompts on which models are judged, and their scores there."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np
import torch
from datasets import Dataset

from ...data.held_out import hold_out, without_copies
from ...data.table import Table
from ...runs.completions import Scored
from ...targets import KL
from ..attach.adapter import dataset_from_rows
from ..attach.libraries import is_dataset
from ..options.setup import OwnOptions, Setup
from ..sources.tasks import rows_by_task, task_name

SIZE = 256


def default_size(rows: int) -> int:
    return max(min(SIZE, rows // 4), 2)


def keep_apart(train: object, given: object, options: OwnOptions, whole_rows: bool) -> tuple[object, object]:
    """The training rows and the validation rows. Tasks get places by their shares."""
    size = options.validation_size
    if size is not None and given is not None:
        raise ValueError("eval_dataset is the validation set, so validation_size would have no effect. Remove one.")
    if options.ensure_targets and given is not None and not isinstance(given, Dataset):
        raise ValueError("ensure_targets judges models on eval_dataset, so that must be one Dataset.")
    if given is not None or (size is None and not options.ensure_targets):
        return train, given
    if not is_dataset(train):
        raise ValueError("Validation prompts can be kept apart only from a Dataset. Give eval_dataset.")
    size = size or default_size(len(train))
    tasks: Mapping[str | None, Iterable[int]] = {None: range(len(train))}
    shares: dict[str | None, float] = {None: 1.0}
    if options.task_column and options.task_shares:
        tasks = rows_by_task(train, options.task_column)
        shares = {task: share for task, share in options.task_shares.items() if share}
    chosen, apart = list[int](), set[int]()
    for task, share in shares.items():
        rows, wanted = list(tasks[task]), math.ceil(size * share / sum(shares.values()))
        name = f"task {task!r}" if task else "the training data"
        try:
            _, kept = hold_out(Table(train.select(rows).with_format(None), name, rows), wanted, whole_rows)
        except ValueError:
            raise ValueError(f"validation_size {size} leaves nothing of {name} to train on. Lower it.") from None
        apart.update(kept.places)
        chosen += without_copies(kept, whole_rows, options.task_column).places
    return train.select(sorted(set(range(len(train))) - apart)), train.select(chosen)


def sample_of(train: Iterable[dict[str, object]]) -> Dataset:
    """Training rows on which to measure `start`, where no prompts are kept apart."""
    if not is_dataset(train):
        return dataset_from_rows(list(islice(train, SIZE)))
    return train.select(np.random.default_rng(0).permutation(len(train))[:SIZE].tolist())


def values_of(scored: Scored, rows: Dataset, setup: Setup) -> dict[str, np.ndarray]:
    """[prompts, generations] for each reward, each task's part of one, and the KL if it was measured."""
    column, shape = setup.options.task_column, scored.rewards.shape[:2]
    tasks = [task_name(cell) for cell in rows[column][:] for _ in range(shape[1])] if setup.parts and column else []
    table: torch.Tensor = setup.with_columns(scored.rewards.flatten(0, 1), tasks).double().unflatten(0, shape)
    values = dict(zip(setup.names, table.movedim(2, 0).numpy(), strict=True))
    return values if scored.kl is None else values | {KL: scored.kl.numpy()}
