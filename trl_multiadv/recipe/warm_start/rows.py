"""What a warm start trains on, checked before any model loads."""

import json
import logging
from functools import partial
from typing import Any

from datasets import Dataset
from transformers.models.auto import AutoConfig, AutoTokenizer

from ...credentials import masked
from ...data.demonstrations import REPLY, from_file, with_replies
from ...data.held_out import not_in
from ...data.table import Table
from ...data.task_rows import task_name
from ...trainer.for_recipes import keep_apart
from ...validation import errors_about
from ..build.files import beside
from ..build.recipe import Recipe, Splits
from .options import WarmStart

logger = logging.getLogger(__name__)


def rows_of(recipe: Recipe, own: WarmStart, splits: Splits) -> Dataset:
    """Without any prompt that the run holds out or validates on."""
    args, whole_rows = recipe.args, recipe.agent.reads_rows
    split = keep_apart(
        splits[0], None, recipe.setup.options, whole_rows, args.generation_batch_size // args.num_generations
    )
    with errors_about("warm_start"):
        if recipe.agent.conversation and not own.demonstrations:
            raise ValueError("A conversation's turns are not in the data. Give `demonstrations`, a row for each turn.")
        if own.demonstrations:
            rows = from_file(own.demonstrations, recipe.data, recipe.base)
        else:
            tasks = map(task_name, split.train[args.task_column][:]) if args.task_column else [None] * len(split.train)
            rows = split.train.select([at for at, task in enumerate(tasks) if _is_learned(recipe, task)])
        if own.demonstration_column:
            rows = with_replies(Table.from_dataset(rows, "the training data"), own.demonstration_column).dataset
        if {"image", "images"} & set(rows.column_names):
            raise ValueError("It reads only text, and the data has images.")
        count = len(rows)
        for apart in filter(None, (splits[1], split.validation)):
            rows = rows.select(not_in(Table.from_dataset(rows, ""), Table.from_dataset(apart, ""), whole_rows))
        if not len(rows):
            raise ValueError("Every demonstration is of a held-out or validation prompt, so none can be trained on.")
    if len(rows) < count:
        logger.warning("%d demonstrations are of held-out or validation prompts, and are left out.", count - len(rows))
    return rows


def _is_learned(recipe: Recipe, task: str | None) -> bool:
    has_share = (recipe.setup.options.task_shares or {}).get(str(task)) != 0
    return has_share and any(each.applies_to(task) for each in recipe.rewards)


def check_teacher(recipe: Recipe, name: str) -> None:
    config, tokenizer, _ = recipe.small_files
    trust = {"trust_remote_code": recipe.args.trust_remote_code}
    try:
        theirs = (each.from_pretrained(beside(recipe.base, name), **trust) for each in (AutoConfig, AutoTokenizer))
        own_config, own_tokenizer = theirs
    except (OSError, ValueError) as error:
        raise ValueError(masked(f"warm_start: cannot load the teacher {name!r}: {error}")) from error
    sizes = [each.get_text_config().vocab_size for each in (own_config, config)]
    if sizes[0] != sizes[1] or own_tokenizer.get_vocab() != tokenizer.get_vocab():
        raise ValueError(
            f"warm_start: the teacher {name!r} has another vocabulary than the model ({sizes[0]} and {sizes[1]} "
            "tokens). Take a teacher of the same family, or have it write `demonstrations`."
        )


def tokens_of(recipe: Recipe, row: dict[str, Any]) -> dict[str, list[int]]:
    """The prompt as the second stage has it, and with labels any demonstration, as the model would write it."""
    _, tokenizer, template = recipe.small_files
    prompt, tools, options = template.readable_row(row, bool(recipe.agent.tools))
    render = partial(template.render, tools=recipe.agent.tools or tools, own=options)
    asked = render(prompt) if isinstance(prompt, list) else str(prompt)
    ids = tokenizer.encode(asked, add_special_tokens=isinstance(prompt, str))
    ids, own = ids[1:] if ids[:2] == [tokenizer.bos_token_id] * 2 else ids, []
    if reply := json.loads(row.get(REPLY) or "[]"):
        whole = render([*prompt, *reply], closed=True) if isinstance(prompt, list) else ""
        text = whole.removeprefix(asked).rstrip() if whole.startswith(asked) else reply[0]["content"]
        own = tokenizer.encode(text, add_special_tokens=False)
        if not own or own[-1] not in tokenizer.added_tokens_decoder or text == reply[0]["content"]:
            own.append(tokenizer.eos_token_id)  # The template has not ended the turn.
    return {"input_ids": ids + own, "labels": [-100] * len(ids) + own}
