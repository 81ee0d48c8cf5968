"""The same rollouts in each layout. A group is a prompt and its rows of (completion, x, y)."""

import json
from itertools import zip_longest

import pandas as pd

from trl_multiadv.runs import reward_log

GROUPS = [
    ("one", [("a", 1.0, 0.5), ("bb", 0.0, 0.25), ("ccc", 0.0, None)]),
    ("two", [("d", 0.0, 2.0), ("ee", 1.0, 1.0)]),
    ("three", [(f"f{index}", float(index % 3 == 0), index / 4) for index in range(11)]),
]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def interleaved(groups):
    rows = zip_longest(*([(index, prompt, *row) for row in rows] for index, (prompt, rows) in enumerate(groups)))
    return [row for each in rows for row in each if row]


def log(folder, groups=GROUPS, **more):
    lines = [
        {"step": 1, "batch": 1, "weights": {}, "prompt": prompt, "completions": texts, "rewards": {"x": x, "y": y}}
        for prompt, rows in groups
        for texts, x, y in [zip(*rows, strict=True)]
    ]
    reward_log.append_groups(folder, [line | more for line in lines])
    return folder


def trl(folder, groups=GROUPS):
    (folder / "completions").mkdir(parents=True)
    rows = [(1, prompt, *row, 0.0) for prompt, rows in groups for row in rows]
    table = pd.DataFrame(rows, columns=["step", "prompt", "completion", "x", "y", "advantage"])
    table.to_parquet(folder / "completions" / "completions_00001.parquet")
    return folder


def verl(folder, groups=GROUPS):
    rows = [
        {"input": prompt, "output": text, "gts": str(index), "score": x + (y or 0), "step": 1, "x": x, "y": y}
        for index, prompt, text, x, y in interleaved(groups)
    ]
    return write_lines(folder / "1.jsonl", rows).parent


def lists(folder, groups=GROUPS, column="prompt", **more):
    folder.mkdir(parents=True)
    rows = [(prompt, *map(list, zip(*rows, strict=True))) for prompt, rows in groups]
    pd.DataFrame(rows, columns=[column, "generations", "x", "y"]).assign(**more).to_parquet(folder / "train.parquet")
    return folder / "train.parquet"


LAYOUTS = [log, trl, verl, lists]
