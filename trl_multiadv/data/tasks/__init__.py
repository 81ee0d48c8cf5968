"""Built-in tasks: endless, seeded streams of rows, cut into training and held-out prompts."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pydantic import ConfigDict
from tqdm.auto import tqdm

from trl_multiadv.data.table import row_count
from trl_multiadv.data.tasks.arithmetic import arithmetic
from trl_multiadv.data.tasks.code import code
from trl_multiadv.data.tasks.complaints import complaints
from trl_multiadv.data.tasks.puzzles import puzzles
from trl_multiadv.names import suggest
from trl_multiadv.validation import Count, Options, Whole, errors_about, refuse_unknown

Row = dict[str, Any]

PREFIX = "task:"
TASKS: dict[str, Callable[..., Iterator[Row]]] = {
    "arithmetic": arithmetic,
    "code": code,
    "complaints": complaints,
    "countdown": partial(puzzles, "countdown"),
    "knights_knaves": partial(puzzles, "knights_knaves"),
    "maze": partial(puzzles, "maze"),
}
_HELD_OUT = 200
_REPEATS_UNTIL_EXHAUSTED = 2000


class _Common(Options):
    model_config = ConfigDict(extra="allow")

    size: Count = 2000
    seed: Whole = 0


def generate(name: str, options: Mapping[str, Any], eval_size: float | None) -> tuple[list[Row], list[Row]]:
    """Training and held-out rows, with no prompt twice. A task with few distinct prompts gives all that it has."""
    key = name.removeprefix(PREFIX).strip().lower().replace("-", "_")
    if key not in TASKS:
        raise ValueError(f"Unknown task {name!r}. {suggest(PREFIX + key, [PREFIX + task for task in TASKS])}")
    with errors_about(name):
        common, parameters = _Common.parse(options), inspect.signature(TASKS[key]).parameters
        size, own = common.size, common.model_extra or {}
        if "options" not in parameters:  # A puzzle's options are reasoning-gym's.
            refuse_unknown(own, ["size", *parameters])
        held_out = _HELD_OUT if eval_size is None else row_count(eval_size, size)
        rows = _distinct(TASKS[key](common.seed, **own), size + held_out)
    if len(rows) < size + held_out and (eval_size is None or 0 < eval_size < 1):
        held_out = min(held_out, row_count(eval_size or 0.2, len(rows)))
    if held_out >= len(rows):
        raise ValueError(f"{name} has only {len(rows)} distinct prompts with these options: lower eval_size.")
    # The held-out rows come first, so that they stay the same when `size` changes.
    return rows[held_out : held_out + size], rows[:held_out]


def _distinct(stream: Iterator[Row], count: int) -> list[Row]:
    rows: dict[str, Row] = {}
    repeats = 0
    for row in tqdm(stream, total=count, desc="Making problems", delay=3, leave=False, disable=None):
        repeats = repeats + 1 if row["prompt"] in rows else 0
        rows.setdefault(row["prompt"], row)
        if len(rows) == count or repeats == _REPEATS_UNTIL_EXHAUSTED:
            break
    return list(rows.values())
