"""Load a recipe's training and held-out data."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from datasets import Dataset

from trl_multiadv.data import tasks
from trl_multiadv.data.arguments import DataArguments, as_mapping
from trl_multiadv.data.columns import ANSWER_COLUMNS, arrange_columns, check_filled, drop_reserved
from trl_multiadv.data.held_out import hold_out, sample, spare_rows, unseen, without_copies
from trl_multiadv.data.prompts import prompt_columns, with_prompts
from trl_multiadv.data.sources import WHOLE, Splits, open_source
from trl_multiadv.data.table import Table
from trl_multiadv.data.tools import check_tools
from trl_multiadv.names import suggest

__all__ = ["DataArguments", "load_splits"]

logger = logging.getLogger(__name__)

_HELD_OUT_SPLITS = ("test", "validation", "val", "valid", "dev", "eval")


def load_splits(
    arguments: DataArguments,
    *,
    required_columns: Mapping[str, str],
    base: Path | None = None,
    whole_rows: bool = False,
    rows: Table | None = None,
    task_column: str | None = None,
    spare: bool = False,
) -> tuple[Dataset, Dataset | None]:
    """The training rows and the held-out rows, if there are any, each with a `prompt` column as TRL takes it.

    `required_columns` maps each column that a reward reads to that reward's name. A relative path is sought in the
    working folder, then in `base`. No seed has a say in which rows are held out. With `whole_rows`, rows with one
    prompt are different questions if any other column differs. `rows` take the place of `dataset_name`.
    With `spare`, data that names no held-out rows gives some, if it has enough.
    """
    if rows is not None:
        arguments = replace(arguments, dataset_name=rows.name)
    if not arguments.dataset_name:
        raise ValueError("Set dataset_name to a file, a folder, a hub id, or a built-in task such as task:arithmetic.")
    from_task = arguments.dataset_name.startswith(tasks.PREFIX)
    if arguments.task_kwargs and not from_task and not (arguments.eval_dataset_name or "").startswith(tasks.PREFIX):
        logger.warning("task_kwargs has no effect, since %s is not a built-in task.", arguments.dataset_name)
    name, config = arguments.dataset_name, arguments.dataset_config
    splits = _open(name, config, arguments, base) if rows is None else {WHOLE: lambda: rows}
    wanted = arguments.dataset_train_split
    wanted = next(iter(splits)) if wanted == "train" and len(splits) == 1 else wanted
    train = splits.pop(_named_split(splits, wanted, "dataset_train_split", arguments.dataset_name))()
    held_out = _held_out_source(splits, arguments, base) if arguments.eval_size != 0 else None

    if held_out is None and (arguments.eval_size or (spare and arguments.eval_size is None)):
        train = _prepare(train, arguments, required_columns)
        if size := arguments.eval_size or spare_rows(train, whole_rows):
            train, held_out = hold_out(train, size, whole_rows)
            held_out = _distinct(held_out, whole_rows, task_column)
        return _first(train, arguments.max_train_samples).dataset, None if held_out is None else held_out.dataset
    train = _prepare(_first(train, arguments.max_train_samples), arguments, required_columns)
    if held_out is None:
        return train.dataset, None
    held_out = _distinct(_prepare(held_out, arguments, required_columns), whole_rows, task_column)
    held_out = unseen(held_out, train, whole_rows)
    generated = (arguments.eval_dataset_name or arguments.dataset_name).startswith(tasks.PREFIX)
    if arguments.eval_size and not generated:  # A task has made just as many as were asked for.
        held_out = sample(held_out, arguments.eval_size, whole_rows)
    return train.dataset, held_out.dataset


def _open(name: str, config: str | None, arguments: DataArguments, base: Path | None) -> Splits:
    if name.startswith(tasks.PREFIX):
        train, test = tasks.generate(name, as_mapping("task_kwargs", arguments.task_kwargs), arguments.eval_size)
        return {"train": partial(Table.from_rows, train, name), "test": partial(Table.from_rows, test, name)}
    literal = {*prompt_columns(arguments), *ANSWER_COLUMNS}
    literal |= {old for old, new in as_mapping("column_mapping", arguments.column_mapping).items() if new in literal}
    return open_source(name, config, literal, base)


def _held_out_source(unused: Splits, arguments: DataArguments, base: Path | None) -> Table | None:
    name = arguments.eval_dataset_name
    config = arguments.dataset_config if name == arguments.dataset_name else None
    splits = _open(name, config, arguments, base) if name else unused
    wanted = None if WHOLE in splits else arguments.dataset_test_split
    wanted = wanted or next((split for split in _HELD_OUT_SPLITS if split in splits), None)
    if wanted is None and name:
        wanted = next(iter(splits)) if len(splits) == 1 else "test"
    source = name or arguments.dataset_name
    return None if wanted is None else splits[_named_split(splits, wanted, "dataset_test_split", source)]()


def _named_split(splits: Splits, split: str, key: str, source: str | None) -> str:
    if split not in splits:
        raise ValueError(f"{source} has no split {split!r} for {key}. {suggest(split, filter(None, splits))}".strip())
    return split


def _prepare(table: Table, arguments: DataArguments, required: Mapping[str, str]) -> Table:
    if not len(table):
        raise ValueError(f"{table.name} has no rows.")
    needed = {column: f"reward {reward!r}" for column, reward in required.items() if column != "prompt"}
    mapping = as_mapping("column_mapping", arguments.column_mapping)
    table = arrange_columns(table, mapping, {**prompt_columns(arguments), **needed})
    table = with_prompts(table, arguments)
    check_filled(table, required)
    check_tools(table)
    return drop_reserved(table, required, arguments.prompt_column)


def _distinct(held_out: Table, whole_rows: bool, task_column: str | None) -> Table:
    distinct = without_copies(held_out, whole_rows, task_column)
    if len(distinct) < len(held_out):
        notice = "The %d held-out rows of %s are copies of %d prompts, and each prompt counts once."
        logger.warning(notice, len(held_out), held_out.name, len(distinct))
    return distinct


def _first(table: Table, count: int | None) -> Table:
    return table if count is None or count >= len(table) else table.take(range(count))
