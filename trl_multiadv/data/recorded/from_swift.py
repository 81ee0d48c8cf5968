"""Read the `completions.jsonl` that ms-swift writes with `log_completions`.

A line is a table like TRL's, as parallel lists: `step` (`gen_step` under Megatron), `prompt`, `completion`, the
rewards, `advantages`, and then columns such as `solution` and `entropy`. Evaluation adds its lines to the same file.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

from ...runs.files import latest_trainer_state
from .from_trl import Rows, evaluated_steps, read_tables
from .parts import Reader
from .rows import Row, read_rows, with_answers

_STEPS = ("step", "gen_step")
_SECOND_LINE = object()


def is_swift(row: Row) -> bool:
    return any(isinstance(row.get(name), list) for name in _STEPS) and isinstance(row.get("completion"), list)


def read_swift(paths: Sequence[Path], first: Row) -> Reader:
    history = latest_trainer_state(paths[0].absolute().parent).get("log_history", [])
    only_evaluated = evaluated_steps(history) - {entry.get("step") for entry in history if "loss" in entry}
    before_training = {0} if "step" in first else set()  # Megatron counts from 0.
    left_out = Counter[str]()
    parts, _ = read_tables(paths, partial(_tables, paths), {_SECOND_LINE, *only_evaluated, *before_training}, left_out)
    known = list(takewhile("advantages".__ne__, first))
    return Reader(paths, parts, lambda names: [name for name in names if name in known], left_out=left_out)


def _tables(paths: Sequence[Path]) -> Iterator[tuple[object, Rows]]:
    for path in paths:
        previous = None
        for place, line in read_rows(path):
            if not is_swift(line) or {type(cells) for cells in line.values()} != {list}:
                raise ValueError(f"{place} is not a line of ms-swift's log, which has a list in every column.")
            if len(set(map(len, line.values()))) > 1:
                lengths = ", ".join(f"{name} {len(cells)}" for name, cells in line.items())
                raise ValueError(f"{place}: the lists differ in length ({lengths}).")
            if any(turns != 1 for turns in line.get("num_turns", ())):
                raise ValueError(
                    f"{place} has rollouts of several turns. ms-swift logs their earlier turns as the prompt, so "
                    "nothing says which rows form a group."
                )
            if steps := next(line.pop(name) for name in _STEPS if name in line):
                step = int(steps[0]) if str(steps[0]).isdecimal() else steps[0]
                # A step's second line is from evaluation, or repeats the first when training ends.
                yield _SECOND_LINE if step == previous else step, _rows(place, line)
                previous = step


def _rows(place: str, line: Row) -> Rows:
    # These change while one batch serves several steps, and would hide that it is the same.
    columns = {name: cells for name, cells in line.items() if name not in ("advantages", "entropy")}
    for number, cells in enumerate(zip(*columns.values(), strict=True), start=1):
        yield f"{place}, completion {number}", with_answers(dict(zip(columns, cells, strict=True)), "solution")
