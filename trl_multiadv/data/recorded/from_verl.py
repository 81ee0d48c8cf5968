"""Read the files that verl writes into `trainer.rollout_data_dir`, and others with a completion a row.

A row has `input`, `output`, `gts`, `score` and `step`, and whatever else the reward function returned. verl reorders a
step's rows to balance its ranks, so those of a group need not be adjacent.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..delimited import name_key
from .parts import Part, Reader
from .rows import COMPLETION_COLUMNS, PROMPT_COLUMNS, Row, find_column, read_rows

_UID = re.compile(r"(.+)_\d+_\d+")  # SAMPLE_ROLLOUT_OUTPUT
_ANSWERS = ("answer", "reference", "ground_truth")
_TOTALS = ("score", "reward")
_NOT_REWARDS = ("pred", "advantage", "id", "index", "epoch", "seed", "truncated")


def read_verl(paths: Sequence[Path]) -> Reader:
    return Reader(paths, _parts(paths), _rewards, guesses=True)


def _rewards(names: list[str]) -> list[str]:
    """The total would count the others twice."""
    names = [name for name in names if name_key(name) not in _NOT_REWARDS and not name.endswith(("_id", "_index"))]
    return [name for name in names if name_key(name) not in _TOTALS] or names[:1]


def _parts(paths: Sequence[Path]) -> Iterator[Part]:
    known: tuple[str, ...] | None = None
    for path in paths:
        for place, row in read_rows(path):
            if tuple(row) != known:
                known, (asked, text, step, uid, truth, answer) = tuple(row), _layout(row)
            sample = _UID.fullmatch(str(row.get(uid)))
            if (prompt := row.get(asked)) is None and not sample:
                raise ValueError(
                    f"{place} has no `input` or `uid`, so nothing says which rows answer the same prompt. "
                    f"Its columns are: {', '.join(row)}."
                )
            columns = {name: cell for name, cell in row.items() if name not in (asked, text)}
            scores = {name: [cell] for name, cell in columns.items() if name not in (step, uid, truth, answer)}
            if truth in row:
                columns = dict.fromkeys(_ANSWERS, row[truth]) | columns
            group, completions = (sample and sample[1], repr(prompt)), [row[text]] if text in row else None
            yield Part(place, (str(path), str(row.get(step))), group, 1, scores, prompt, completions, columns=columns)


def _layout(row: Row) -> list[str]:
    roles = PROMPT_COLUMNS, COMPLETION_COLUMNS, ("step", "global_step"), ("uid",), ("gts",), _ANSWERS
    return [find_column(row, names) or "" for names in roles]
