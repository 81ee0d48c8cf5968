"""Give a table the columns that the prompt and the rewards read, under the names that they use."""

import logging
from collections.abc import Mapping
from typing import Any

from trl_multiadv.data.delimited import name_key
from trl_multiadv.data.files import parse_nested
from trl_multiadv.data.table import Table, unify
from trl_multiadv.data.tools import TEMPLATE_COLUMN, TOOLS_COLUMN
from trl_multiadv.names import suggest
from trl_multiadv.rewards.inspection import TRL_ARGUMENTS

logger = logging.getLogger(__name__)

ANSWER_COLUMNS = ("answer", "reference")
_VERL_ANSWER = "reward_model.ground_truth"
_VERL_EXTRAS = "extra_info"
# TRL passes these to every reward itself. A column of the same name is hidden, or makes the call fail.
_RESERVED = sorted({*TRL_ARGUMENTS, "completion"})


def arrange_columns(table: Table, mapping: Mapping[str, str], needed: Mapping[str, str]) -> Table:
    """Apply `mapping`, then provide each `needed` column; its value says who needs it, as in "reward 'correct'"."""
    for old in mapping:
        table = _provide(table, old, "column_mapping")
    table = table.renamed(mapping)
    for column in ANSWER_COLUMNS:
        if spelt := _find(table, column):
            table = table.renamed({spelt: column})
        elif (answers := _nested_values(table, _VERL_ANSWER)) is not None:
            table = table.with_column(column, answers)
    for column in (TOOLS_COLUMN, TEMPLATE_COLUMN):
        if column not in table.columns and (spelt := _find(table, column)):
            table = table.with_column(column, table.values(spelt))
    for column, reader in needed.items():
        table = _provide(table, column, reader)
    return table


def check_filled(table: Table, required: Mapping[str, str]) -> None:
    """Refuse a reward's column that is empty, and warn of gaps in one: a reward may not apply to every row."""
    for column, reward in required.items():
        empty = table.dataset.with_format("arrow")[:][column].is_null().to_numpy()
        subject = f"column {column!r}, which reward {reward!r} needs, is empty"
        if empty.all():
            raise ValueError(f"{table.name}: {subject} in every row.")
        if empty.any():
            logger.warning("%s: %s (in %d of %d rows).", table.where(empty.argmax()), subject, empty.sum(), len(table))


def drop_reserved(table: Table, required: Mapping[str, str], prompt_column: str) -> Table:
    """Remove the columns that TRL cannot pass to a reward."""
    for column in _RESERVED:
        if column not in table.columns:
            continue
        clash = f"{table.name}: TRL uses the name {column!r} itself, so no reward can read that column."
        remedy = f"Rename it, as in column_mapping: {{{column}: my_{column}}}."
        if column in required:
            raise ValueError(f"{clash} {remedy}")
        if column != prompt_column:
            logger.warning("%s It is left out. %s", clash, remedy)
        table = table.without(column)
    return table


def _provide(table: Table, column: str, reader: str) -> Table:
    if spelt := _find(table, column):
        return table.renamed({spelt: column})
    for path in (column, f"{_VERL_EXTRAS}.{column}"):
        if (values := _nested_values(table, path)) is not None:
            return table.with_column(column, values)
    raise ValueError(f"{table.name} has no column {column!r}, which {reader} needs. {suggest(column, table.columns)}")


def _find(table: Table, column: str) -> str | None:
    if column in table.columns:
        return column
    matches = [name for name in table.columns if name_key(name) == name_key(column)]
    if len(matches) > 1:
        raise ValueError(f"{table.name}: {matches[0]!r} and {matches[1]!r} could both be {column!r}. Rename one.")
    return matches[0] if matches else None


def _nested_values(table: Table, path: str) -> list[Any] | None:
    """The values at a dotted path, or None if no row has one. An object on the way may be stored as text."""
    first, *keys = path.split(".")
    if not keys or not (column := _find(table, first)):
        return None
    values = table.values(column)
    for key in keys:
        holders = (parse_nested(value) if isinstance(value, str) else value for value in values)
        values = [holder.get(key) if isinstance(holder, dict) else None for holder in holders]
    return unify(values, keep_spelling=True) if any(value is not None for value in values) else None
