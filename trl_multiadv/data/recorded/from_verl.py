"""Read the files that verl writes into `trainer.rollout_data_dir`, and others with a completion a row.

A row has `input`, `output`, `gts`, `score` and `step`. The current trainer adds `uid`, and the older one whatever else
the reward function returned. That one reorders a step's rows, so those of a group need not be adjacent.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..delimited import name_key
from .parts import Part, Reader
from .rows import ANSWERS, COMPLETION_COLUMNS, PROMPT_COLUMNS, Row, find_column, may_be_reward, read_rows, with_answers

_UID = re.compile(r"(?P<sample>.+)_\d+_(?P<output>\d+)")  # The number between them is the rollout's.
_TOTALS = ("score", "reward")
_STEPS = ("step", "global_step", "gen_step")
_CUT_OFF = ("truncated", "is_truncated")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def read_verl(paths: Sequence[Path]) -> Reader:
    left_out = Counter[str]()
    return Reader(paths, _parts(paths, left_out), _rewards, guesses=True, left_out=left_out, flattens=True)


def _rewards(names: list[str]) -> list[str]:
    """The total would count the others twice."""
    names = list(filter(may_be_reward, names))
    return [name for name in names if name_key(name) not in _TOTALS] or names[:1]


def _parts(paths: Sequence[Path], left_out: Counter[str]) -> Iterator[Part]:
    known: tuple[str, ...] | None = None
    for path in paths:
        for place, row in read_rows(path):
            if tuple(row) != known:
                known, (asked, text, step, uid, truth, answer, cut) = tuple(row), _layout(row)
            key = _UID.fullmatch(str(row.get(uid)))
            if (prompt := row.get(asked)) is None and not key:
                lack = f"nothing in the column {asked!r}" if asked else "no `input` or `uid`"
                raise ValueError(
                    f"{place} has {lack}, so nothing says which rows answer the same prompt. "
                    f"Its columns are: {', '.join(row)}."
                )
            if key and key["sample"].startswith("pad") and not prompt:
                left_out["rows that only pad a batch"] += 1
            elif key and int(key["output"]):  # Each repeats its rollout's score, which would count several times.
                left_out["rows after the first of an agent's rollout"] += 1
            else:
                columns = {name: cell for name, cell in row.items() if name not in (asked, text)}
                scores = {name: [cell] for name, cell in columns.items() if name not in (step, uid, truth, answer)}
                batch, group = (str(path), str(row.get(step))), key["sample"] if key else repr(prompt)
                completions = [row[text]] if text in row else None
                truncated = [_FLAGS.get(str(row.get(cut)).strip().lower())]
                yield Part(place, batch, group, 1, scores, prompt, completions, truncated, with_answers(columns, truth))


def _layout(row: Row) -> list[str]:
    roles = PROMPT_COLUMNS, COMPLETION_COLUMNS, _STEPS, ("uid",), ("gts",), ANSWERS, _CUT_OFF
    return [find_column(row, names) or "" for names in roles]
