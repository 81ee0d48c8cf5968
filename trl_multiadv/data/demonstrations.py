"""Demonstrations: rows like the training rows, each with the reply that the model is to learn."""

import json
from dataclasses import replace
from pathlib import Path

from datasets import Dataset

from trl_multiadv.data.arguments import DataArguments, as_mapping
from trl_multiadv.data.columns import ANSWER_COLUMNS, arrange_columns
from trl_multiadv.data.delimited import name_key
from trl_multiadv.data.loading import load_splits
from trl_multiadv.data.messages import in_standard_form
from trl_multiadv.data.prompts import as_messages, prompt_columns
from trl_multiadv.data.sources import open_source
from trl_multiadv.data.table import Table, as_written
from trl_multiadv.names import suggest

REPLY = "multiadv_demonstration"  # The column with the reply's messages, as JSON.


def from_file(name: str, arguments: DataArguments, base: Path) -> Dataset:
    """The prompts are built as those of `arguments` are."""
    splits = open_source(name, None, {*prompt_columns(arguments), *ANSWER_COLUMNS, "completion"}, base)
    table, asked = splits.get("train", next(iter(splits.values())))(), arguments.prompt_column
    named = {name_key(column): column for column in table.columns}
    mapping = {
        old: new
        for old, new in as_mapping("column_mapping", arguments.column_mapping).items()
        if name_key(old) in named
    }
    if "messages" in named and name_key(asked) not in named and asked not in mapping.values():
        mapping[named["messages"]] = asked
    table = arrange_columns(table, mapping, prompt_columns(arguments))
    if (column := named.get("completion")) in table.columns:
        table = with_replies(table, column).without(column)
    else:
        chats = [as_messages(cell) or [] for cell in (table.values(asked) if asked in table.columns else [None])]
        if lacking := [at for at, chat in enumerate(chats) if len(chat) < 2 or chat[-1]["role"] != "assistant"]:
            raise ValueError(f"{table.where(lacking[0])} has no `completion`, and no last turn of the assistant.")
        table = table.with_column(REPLY, [_reply(chat[-1:]) for chat in chats]).with_column(
            asked, [c[:-1] for c in chats]
        )
    own = replace(arguments, column_mapping=None, eval_dataset_name=None, eval_size=0, max_train_samples=None)
    return load_splits(replace(own, dataset_train_split="train", task_kwargs=None), required_columns={}, rows=table)[0]


def with_replies(table: Table, column: str) -> Table:
    """The rows in which `column` is not empty."""
    if column not in table.columns:
        raise ValueError(f"{table.name} has no column {column!r}. {suggest(column, table.columns)}".strip())
    cells = table.values(column)
    kept = [at for at, cell in enumerate(cells) if cell not in (None, []) and as_written(cell).strip()]
    if not kept:
        raise ValueError(f"The column {column!r} of {table.name} is empty, so it holds no completions.")
    return table.take(kept).with_column(REPLY, [_reply(cells[at]) for at in kept])


def _reply(cell: object) -> str:
    """A list or object that is no message is an answer in JSON."""
    try:
        messages = as_messages(cell)
    except ValueError:
        messages = None
    if messages and [each["role"] for each in messages] != ["assistant"]:
        raise ValueError(f"A completion is text or one message of the assistant, not {cell!r:.80}.")
    return json.dumps(in_standard_form(messages) if messages else [{"role": "assistant", "content": as_written(cell)}])
