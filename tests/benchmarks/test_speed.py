import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import speed

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "speed.py"


def run(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True, timeout=600)


def test_missing_data_is_named_before_anything_loads(tmp_path):
    result = run("--workloads", "gsm8k", "--data", tmp_path)
    assert result.returncode == 2
    assert "gsm8k/train.jsonl" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "name", "expected"),
    [
        ("", "gsm8k", (1, 48, None, 8)),
        ("", "toolrl", (1, 48, 4, 8)),
        ("", "short", (1, 192, None, 8)),
        ("", "long", (1, 1000, 2, 2)),
        ("--groups 3 --new-tokens 5 --trl-rows 8", "toolrl", (3, 5, 8, 8)),
        ("--new-tokens 5 --long-tokens 6 --trl-rows 1 --fast-rows 4", "long", (1, 1000, 1, 4)),
        ("--long-tokens 6 --trl-rows 1 --fast-rows 2", "short", (1, 6, None, 8)),
        ("--groups 3 --new-tokens 5 --long-tokens 6 --trl-rows 1", "wide", (2, 200, None, 64)),
    ],
)
def test_a_flag_changes_only_the_workloads_that_it_names(monkeypatch, flags, name, expected):
    monkeypatch.setattr(sys, "argv", ["speed.py", "--workloads", "shapes", *flags.split()])
    workload = speed.sized(name, speed.parse_arguments())
    assert (len(workload.prompts), max(workload.completions), workload.trl_rows, workload.rows) == expected


@pytest.mark.slow
def test_both_trainers_do_the_same_work(tiny_model, tmp_path):
    options = "--workloads short --repeats 2 --groups 2 --long-tokens 5 --checkpointing --beta 0.1 --tied-every 2"
    result = run("--model", tiny_model, "--json", tmp_path / "speed.json", *options.split())
    assert result.returncode == 0, result.stderr[-4000:]
    assert "TRL's own path" not in result.stderr
    measured = json.loads((tmp_path / "speed.json").read_text())["results"]["short"]
    for side in ("TRL", "fast"):
        assert [(step["prompt_tokens"], step["completion_tokens"]) for step in measured[side]] == [(16 * 8, 16 * 5)] * 2
