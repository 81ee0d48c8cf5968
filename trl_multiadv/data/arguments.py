"""The data keys of a recipe."""

# ruff: noqa: RUF009
import json
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from trl_multiadv.validation import Count, Number, Options


def _key(meaning: str, default: object = None) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass
class DataArguments:
    """Where the rows come from, and how each becomes a prompt."""

    dataset_name: str | None = _key(
        "A hub id, a JSONL, JSON, CSV, TSV or Parquet file, a folder, or a task such as task:arithmetic."
    )
    dataset_config: str | None = _key("The configuration of a hub dataset, such as 'main'.")
    dataset_train_split: str = _key("The split to train on, where the dataset has several.", "train")
    dataset_test_split: str | None = _key("The held-out split. By default 'test', or else 'validation'.")
    eval_dataset_name: str | None = _key("Held-out data from another source, in any form of dataset_name.")
    eval_size: Annotated[Number, Field(ge=0)] | None = _key(
        "The number of held-out rows, or their share if below 1. They come from eval_dataset_name or the "
        "held-out split (by default all of it), or else out of the training rows. 0 holds out nothing."
    )
    max_train_samples: Count | None = _key("Train on at most this many rows, the first ones.")
    task_kwargs: dict | str | None = _key("Options of a built-in task, such as size; JSON as a flag.")
    column_mapping: dict | str | None = _key(
        "Columns to rename, as {old: new}; JSON as a flag. A dotted old name reaches into a nested column."
    )
    prompt_column: str = _key("The column with the prompt, as text or as chat messages.", "prompt")
    prompt_template: str | None = _key("The user's message, in which {column} stands for the row's value.")
    system_prompt: str | None = _key("A system message for the rows that have none.")
    system_column: str | None = _key("A column with each row's own system message, which wins over system_prompt.")
    prompt_format: Literal["chat", "plain"] = _key(
        "'chat' goes through the model's chat template; 'plain' is sent as it is.", "chat"
    )
    continue_final_message: bool = _key("Have the model continue a conversation's last assistant message.", False)

    def __post_init__(self) -> None:
        vars(self).update(_Checked.parse(vars(self)))
        self.task_kwargs = as_mapping("task_kwargs", self.task_kwargs)
        self.column_mapping = as_mapping("column_mapping", self.column_mapping)
        if not all(isinstance(name, str) for pair in self.column_mapping.items() for name in pair):
            raise ValueError(f"column_mapping must map names to names, as in {{old: new}}; got {self.column_mapping}.")
        if repeated := [name for name, count in Counter(self.column_mapping.values()).items() if count > 1]:
            raise ValueError(f"column_mapping gives two columns the name {repeated[0]!r}.")
        if self.eval_size and self.eval_size > 1 and self.eval_size % 1:
            raise ValueError(f"eval_size must be a whole number of rows or a share below 1, not {self.eval_size!r}.")


# TRL's parser needs a plain dataclass, so the model that checks it is made from its fields.
_FIELDS: dict[str, Any] = {item.name: (item.type, ...) for item in fields(DataArguments)}
_Checked = create_model("DataArguments", __base__=Options, **_FIELDS)


def as_mapping(name: str, value: object) -> dict[str, Any]:
    """A mapping from YAML as it is, or one that a flag gave as JSON."""
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError as error:
        raise ValueError(f"{name} is not valid JSON ({error}): {value!r}") from None
    if not isinstance(parsed, dict | None):
        raise ValueError(f"{name} must be a mapping, not {value!r}.")
    return dict(parsed or {})
