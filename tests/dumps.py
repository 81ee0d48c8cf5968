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


def swift_line(step, groups=GROUPS, **more):
    prompts, texts, x, y = zip(*((prompt, *row) for prompt, rows in groups for row in rows), strict=True)
    line = {"step": [str(step)] * len(x), "prompt": prompts, "completion": texts, "x": x, "y": y}
    return line | {name: [cell] * len(x) for name, cell in {"advantages": 0.5, **more}.items()}


def swift(folder, groups=GROUPS):
    write_lines(folder / "logging.jsonl", [{"loss": 0.5}])
    return write_lines(folder / "completions.jsonl", [swift_line(1, groups, solution=7, entropy=0.25)]).parent


def result(index, prompt, completion, x, y):
    """A line of verifiers' older form."""
    metrics = {"x": x, "y": y, "num_turns": 1.0, "sandbox_ready_wait_time": 0.5}
    return {
        "example_id": index,
        "prompt": prompt,
        "completion": completion,
        "reward": x + (y or 0),
        "error": None,
        "timing": {"total_ms": 12.5},
        "is_completed": True,
        "is_truncated": False,
        "metrics": metrics,
        **metrics,
    }


def episode(index, prompt, text, x, y, **changes):
    """A line of verifiers' newer form. `changes` are to its trace."""
    task = {"type": "Task", "data": {"idx": index, "prompt": prompt, "answer": "7", "image": "python:3"}}
    trace = {
        "task": task,
        "agent": {"name": "agent", "trainable": True},
        "nodes": [
            {"message": {"role": "user", "content": prompt}, "sampled": False},
            {"parent": 0, "message": {"role": "assistant", "content": text}, "sampled": True},
        ],
        "calls": [{"node": 1, "finish_reason": "stop"}],
        "rewards": {"x": {"score": x, "weight": 1.0}, "y": None if y is None else {"score": y, "weight": 1.0}},
        "metrics": {"words": len(text)},
        "ok": True,
    }
    return {"env": {"id": "sums"}, "task": task, "ok": True, "traces": [trace | changes]}


def verifiers(folder, groups=GROUPS):
    return write_lines(folder / "traces.jsonl", [episode(*row) for row in interleaved(groups)]).parent


def prime_rl(folder, groups=GROUPS):
    lines = [episode(0, *row) | {"group": {"id": str(index)}} for index, *row in interleaved(groups)]
    for subset in ("train/effective", "train/all", "eval/effective"):
        write_lines(folder / "rollouts" / "step_1" / subset / "traces.jsonl", lines)
    write_lines(folder / "metrics.jsonl", [{"step": 1}])
    return folder


LAYOUTS = [log, trl, verl, lists, swift]
CHAT_LAYOUTS = [verifiers, prime_rl]
