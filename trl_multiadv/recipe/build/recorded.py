"""The data of a recipe that has `recorded_rollouts` and names no dataset."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers.models.auto import AutoTokenizer

from ...data.loading import DataArguments, load_splits
from ...data.recorded.dump import Dump, open_dump
from ...data.table import Table
from ...trainer.for_recipes import MultiAdvConfig, Row, Templates, blank_dataset
from .files import beside


def splits_of_dump(
    data: DataArguments, args: MultiAdvConfig, model: str, base: Path, required_columns: Mapping[str, str]
) -> tuple[DataArguments, tuple[Dataset, Dataset | None]]:
    """The dump's prompts serve as the dataset, to which the data keys apply. Those come back with its format."""
    dump = open_dump(beside(base, str(args.recorded_rollouts)))
    if data == DataArguments() and not args.task_column:
        data = replace(data, prompt_format="chat" if isinstance(dump.prompt(0), list) else "plain")
        return data, (blank_dataset(dump), None)
    if data.prompt_template and dump.question_column in (None, "prompt"):
        raise ValueError(f"The prompts of {dump.name} are sent as recorded, so prompt_template would have no effect.")
    if data.system_prompt and not dump.question_column:
        raise ValueError(f"The prompts of {dump.name} are sent as recorded, so system_prompt would have no effect.")
    rows = _rows(dump, args, model)
    if not dump.question_column:
        data = replace(data, prompt_format="chat" if isinstance(rows[0]["prompt"], list) else "plain")
    needed = required_columns if data.eval_size or data.eval_dataset_name else {}  # Training may have stored scores.
    return data, load_splits(data, required_columns=needed, base=base, rows=Table.from_rows(rows, dump.name))


def _rows(dump: Dump, args: MultiAdvConfig, model: str) -> list[dict[str, object]]:
    """A row for each distinct prompt."""
    templates, rows = None, dict[str, dict[str, object]]()
    if not dump.question_column and isinstance(dump.prompt(0), str):
        source = {key: args.model_init_kwargs[key] for key in ("revision", "trust_remote_code")}
        tokenizer = AutoTokenizer.from_pretrained(model, **source)
        if tokenizer.chat_template:
            templates = Templates(partial(_render, tokenizer, args.chat_template_kwargs or {}))
    for group in range(len(dump.sizes)):
        sample = next(dump.samples(group))
        prompt = templates.messages(sample.prompt) if templates and isinstance(sample.prompt, str) else sample.prompt
        rows.setdefault(repr(prompt), {**sample.columns, dump.question_column or "prompt": prompt, "prompt": prompt})
    return list(rows.values())


def _render(tokenizer: Any, options: Any, row: Row) -> list[str]:
    ids = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True, return_dict=False, **options)
    return [tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True)]
