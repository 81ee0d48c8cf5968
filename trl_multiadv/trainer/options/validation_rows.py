"""Keep the validation prompts out of the training data."""

import math
from collections.abc import Iterable, Mapping

from datasets import Dataset

from ...data.held_out import hold_out, without_copies
from ...data.table import Table
from ...data.task_rows import rows_by_task
from ..attach.libraries import is_dataset
from ..setup import OwnOptions

VALIDATION_SIZE = 256


def default_size(rows: int) -> int:
    return max(min(VALIDATION_SIZE, rows // 4), 2)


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
