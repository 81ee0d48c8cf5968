"""Keep the validation prompts out of the training data."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...data.held_out import hold_out, not_in, without_copies
from ...data.table import Table
from ...data.task_rows import rows_by_task
from ..attach.libraries import Rows, is_dataset
from ..setup import OwnOptions

VALIDATION_SIZE = 1024
VALIDATION_COMPLETIONS = 2048  # More prompts with fewer completions each say more for the same time.


class Split(NamedTuple):
    train: Any
    evaluation: Any  # What the Trainer's own evaluation gets.
    validation: Rows | None = None
    lack: str = ""  # Without validation prompts: what it would take to have them.


def default_size(rows: int) -> int:
    return max(min(VALIDATION_SIZE, rows // 4), 2)


def validation_generations(prompts: int, given: int | None, in_training: int) -> int:
    return given or min(in_training, math.ceil(VALIDATION_COMPLETIONS / prompts))


def keep_apart(train: object, given: object, options: OwnOptions, whole_rows: bool, batch: int = 1) -> Split:
    """`given` is the user's eval_dataset. A default split leaves at least `batch` prompts to train on."""
    size = options.validation_size
    if size is not None and given is not None:
        raise ValueError("eval_dataset is the validation set, so validation_size would have no effect. Remove one.")
    if size is None and not options.ensures:
        return Split(train, given)
    if given is not None:
        return _given(train, given, whole_rows, options.task_column)
    if not is_dataset(train):
        if size:
            raise ValueError("Validation prompts can be kept apart only from a Dataset. Give eval_dataset.")
        return Split(train, None, lack="No prompts can be kept apart from a stream: give an eval_dataset.")
    try:
        rest, kept = _split(train, size or default_size(len(train)), options, whole_rows)
        if size or (len(rest) >= max(batch, len(kept)) and len(kept) > 1):
            return Split(rest, kept, kept)
    except ValueError:
        if size:
            raise
    return Split(train, None, lack="The data has too few distinct prompts to keep some apart: add more.")


def _given(train: object, given: object, whole_rows: bool, task_column: str | None) -> Split:
    if not is_dataset(given):
        return Split(train, given, lack="Validation takes an eval_dataset that is one Dataset.")
    table = without_copies(_table(given, range(len(given))), whole_rows, task_column)
    new = not_in(table, _table(train, range(len(train))), whole_rows) if is_dataset(train) else range(len(table))
    if len(places := [table.places[index] for index in new]) < 2:
        return Split(train, given, lack="Validation takes an eval_dataset of distinct prompts that are not trained on.")
    return Split(train, given, given if len(places) == len(given) else given.select(places))


def _split(train: Rows, size: int, options: OwnOptions, whole_rows: bool) -> tuple[Rows, Rows]:
    """Tasks get places by their shares. One that is not trained on gets as many again as the others do on average."""
    tasks: Mapping[str | None, Iterable[int]] = {None: range(len(train))}
    shares: dict[str | None, float] = {None: 1.0}
    if options.task_column and options.task_shares:
        tasks = rows_by_task(train, options.task_column)
        shares = {task: share for task, share in options.task_shares.items() if task in tasks}
    trained = [share for share in shares.values() if share]
    chosen, apart = list[int](), set[int]()
    for task, share in ((task, share) for task, share in shares.items() if share or options.ensures):
        kept = _table(train, tasks[task])
        wanted = math.ceil(size * share / sum(trained) if share else size / len(trained))
        try:
            kept = hold_out(kept, wanted, whole_rows)[1]
        except ValueError:
            if share:
                name = f"task {task!r}" if task else "the training data"
                raise ValueError(f"validation_size {size} leaves nothing of {name} to train on. Lower it.") from None
        apart.update(kept.places if share else ())
        chosen += without_copies(kept, whole_rows, options.task_column).places
    return train.select(sorted(set(range(len(train))) - apart)), train.select(chosen)


def _table(rows: Rows, places: Iterable[int]) -> Table:
    return Table(rows.select(places := list(places)).with_format(None), "the data", places)
