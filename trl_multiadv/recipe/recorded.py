"""What a recipe with `recorded_rollouts` needs besides: the dump's checks, and data where it names no dataset."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from transformers.models.auto import AutoTokenizer

from ..data.loading import DataArguments, load_splits
from ..data.recorded.dump import Dump, open_dump
from ..data.table import Table
from ..trainer.sources.recorded.checks import blank_dataset, check_recorded
from ..trainer.sources.recorded.prompts import Row, Templates
from .files import beside

if TYPE_CHECKING:
    from .loading import Recipe, Splits


def check_dump(recipe: "Recipe", splits: "Splits") -> None:
    """Find and check the dump, if there is one, before anything in the run's folder is moved."""
    if path := recipe.args.recorded_rollouts:
        recipe.args.recorded_rollouts = beside(recipe.base, path)
        functions = [reward.func for reward in recipe.rewards]
        check_recorded(functions, recipe.args, splits[0], recipe.agent.trainer_arguments())


def splits_of_dump(recipe: "Recipe", required_columns: Mapping[str, str]) -> "Splits":
    """The dump's prompts serve as the dataset, to which the data keys apply."""
    dump, data = open_dump(beside(recipe.base, str(recipe.args.recorded_rollouts))), recipe.data
    if data == DataArguments() and not recipe.args.task_column:
        recipe.data = replace(data, prompt_format="chat" if isinstance(dump.prompt(0), list) else "plain")
        return blank_dataset(dump), None
    if data.prompt_template and dump.question_column in (None, "prompt"):
        raise ValueError(f"The prompts of {dump.name} are sent as recorded, so prompt_template would have no effect.")
    if data.system_prompt and not dump.question_column:
        raise ValueError(f"The prompts of {dump.name} are sent as recorded, so system_prompt would have no effect.")
    rows = _rows(recipe, dump)
    if not dump.question_column:
        recipe.data = data = replace(data, prompt_format="chat" if isinstance(rows[0]["prompt"], list) else "plain")
    needed = required_columns if data.eval_size or data.eval_dataset_name else {}  # Training may have stored scores.
    return load_splits(data, required_columns=needed, base=recipe.base, rows=Table.from_rows(rows, dump.name))


def _rows(recipe: "Recipe", dump: Dump) -> list[dict[str, object]]:
    """A row for each distinct prompt."""
    templates, rows = None, dict[str, dict[str, object]]()
    if not dump.question_column and isinstance(dump.prompt(0), str):
        source = {key: recipe.args.model_init_kwargs[key] for key in ("revision", "trust_remote_code")}
        tokenizer = AutoTokenizer.from_pretrained(recipe.model.model_name_or_path, **source)
        if tokenizer.chat_template:
            templates = Templates(partial(_render, tokenizer, recipe.args.chat_template_kwargs or {}))
    for group in range(len(dump.sizes)):
        sample = next(dump.samples(group))
        prompt = templates.messages(sample.prompt) if templates and isinstance(sample.prompt, str) else sample.prompt
        rows.setdefault(repr(prompt), {**sample.columns, dump.question_column or "prompt": prompt, "prompt": prompt})
    return list(rows.values())


def _render(tokenizer: Any, options: Any, row: Row) -> list[str]:
    ids = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True, return_dict=False, **options)
    return [tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True)]
