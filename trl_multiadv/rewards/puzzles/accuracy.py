"""The puzzle reward. Scorers run in a worker process, because some evaluate the answer and may never return."""

from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

from ...names import suggest
from ...validation import Flag, Seconds, Text, checked
from ..base import Reward, column_reward
from ..columns import decoded
from ..text import Turns, after_thinking, last_block, text_of
from ..worker import Unfinished, Worker

_WORKER = Worker(f"{__package__}.scorers")
_LOADING_SECONDS = 60


@checked
def puzzle_accuracy(puzzle_column: Text = "puzzle", *, partial_credit: Flag = True, timeout: Seconds = 2.0) -> Reward:
    """reasoning-gym's score, from 0 to 1, for the last `<answer>...</answer>` block; 0 without one.

    Args:
        puzzle_column: The JSON text of each reasoning-gym entry, with `metadata.source_dataset`.
        partial_credit: Keep the library's scores for partly right answers. If false, they become 0.
        timeout: CPU seconds for scoring one answer, after which it gets 0.
    """
    if find_spec("reasoning_gym") is None:
        raise ValueError("puzzle_accuracy needs reasoning-gym: pip install reasoning-gym")
    return column_reward("puzzle_accuracy", puzzle_column, _entry, partial(_score, partial_credit, timeout))


def _score(partial_credit: bool, timeout: float, completion: Turns, entry: Mapping[str, Any]) -> float:
    answer = (last_block(after_thinking(text_of(completion)), "answer") or "").strip()
    if not answer:
        return 0.0
    try:
        # A worker that has just restarted must not spend the answer's time on loading the task.
        _WORKER.call("load", entry["metadata"]["source_dataset"], timeout=_LOADING_SECONDS)
        score = _WORKER.call("score", answer, entry, timeout=timeout)
    except Unfinished:
        return 0.0
    return score if partial_credit else float(score >= 1)


def _entry(cell: Any) -> Mapping[str, Any]:
    entry = decoded(cell)
    metadata = entry.get("metadata") if isinstance(entry, Mapping) else None
    if (
        not isinstance(metadata, Mapping)
        or "answer" not in entry
        or not isinstance(metadata.get("source_dataset"), str)
    ):
        raise ValueError("a reasoning-gym entry has `answer` and `metadata.source_dataset`")
    task = metadata["source_dataset"]
    try:
        _WORKER.call("load", task, timeout=_LOADING_SECONDS)
    except Unfinished as error:
        tasks = _WORKER.call("tasks", timeout=_LOADING_SECONDS)
        advice = str(error) if task in tasks else suggest(task, tasks)
        raise ValueError(f"reasoning-gym cannot load the task {task!r}. {advice}".strip()) from error
    return entry
