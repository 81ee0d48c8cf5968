import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from benchmarks.gpu_check import marked_tests
from benchmarks.gpu_check.__main__ import ORDER
from benchmarks.gpu_check.gradient import check_gradient, judge
from benchmarks.gpu_check.real_sizes import WAYS, time_way
from benchmarks.gpu_check.record import ROOT, Results, anonymous
from benchmarks.timing.workers import Failed, Workers
from benchmarks.timing.workloads import SMALL, WORKLOADS
from trl_multiadv.fast.packing import Packing

TASKS = """
import os, time

def answer(pipe): return {"value": 7}
def raises(pipe): raise ValueError(f"cannot read {os.getcwd()}/weights")
def dies(pipe): os._exit(3)
def hangs(pipe): time.sleep(600)
"""
TESTS = """
import pytest, time
pytestmark = pytest.mark.{}

def test_right(): pass
def test_wrong(): assert 1 + 1 == 3
def test_absent(): pytest.skip()
@pytest.mark.slow
def test_downloads(): time.sleep(600)
""".format("gpu")  # Spelt out, the mark would make the check collect this file.


@pytest.mark.long
def test_the_whole_check_runs_on_a_cpu_and_says_so(tmp_path):
    path = tmp_path / "check.json"
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--output", path, "--seconds", "1200"]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, path.read_text()
    record = json.loads(path.read_text())
    assert (record["format_version"], record["passed"], record["budget_seconds"]) == (1, True, 1200)
    assert record["scope"].startswith("No GPU was found") and record["scope"] in done.stdout
    assert "/" not in path.read_text()

    found = {name: part["result"] for name, part in record["parts"].items()}
    assert set(found["tests"]["outcomes"].values()) == {"skipped"}
    errors = found["gradient"]["relative_errors"]
    assert errors["fast_float32"] < 1e-4 < errors["trl_bfloat16"]
    assert min(found["operators"].values()) > 50
    sizes = ("prompt_tokens", "distinct_prompt_tokens", "completion_tokens", "micro_batch")
    work = {name: [[found[name][side][0][size] for size in sizes] for side in ("TRL", "fast")] for name in ORDER}
    assert all(stock[:3] == fast[:3] for stock, fast in work.values())
    assert work["long"] == [[96, 12, 179, 2]] * 2
    assert work["repeated"][1] == [32 * 12, 3 * 12, 32 * 12, 8]

    steps = [found[f"1.5b, {way}"]["step"] for way in WAYS if "vllm" not in way]
    assert len({tuple(step[size] for size in sizes) for step in steps}) == 1
    assert all(0 < step["weights_read"] < step["token"] for step in steps)
    assert record["parts"]["7b, graphs"]["status"] == "skipped"


def test_real_sizes_have_a_gpus_rows_and_reach_their_limit():
    lengths = [WORKLOADS[size].lengths(brief=False) for size in ("1.5b", "7b")]
    assert [(len(each), max(each)) for each in lengths] == [(64, 512), (128, 512)]


@pytest.mark.parametrize(
    ("size", "way", "status", "words"),
    [
        ("7b", "graphs", "skipped", "It needs 38 GB."),
        ("1.5b", "TRL with static-cache", "skipped", "No compiler."),
        ("1.5b", "graphs", "failed", "No compiler."),
    ],
)
def test_only_a_peer_or_a_size_that_does_not_fit_is_skipped(tmp_path, size, way, status, words):
    workers, record = (
        Mock(**{"measure.side_effect": Failed("No compiler.")}),
        Results(tmp_path / "check.json", 9, ["a"]),
    )
    machine = {"gpu": {"free_memory": 24e9}, "dtype": "bfloat16"}
    record.run("a", partial(time_way, workers, machine, size, WORKLOADS[size], way))
    assert f"a: {status}\n    {words}" in record.summary()
    assert record.content["passed"] == (status == "skipped")


def test_a_part_that_fails_or_overruns_loses_no_other(tmp_path, monkeypatch):
    (tmp_path / "tasks.py").write_text(TASKS)
    monkeypatch.syspath_prepend(tmp_path)
    names = ["raises", "dies", "hangs", "answer"]
    record = Results(tmp_path / "check.json", 600, names)
    with Workers() as workers:

        def part(name, deadline):
            return workers.call(f"tasks:{name}", deadline=time.monotonic() if name == "hangs" else deadline)

        for name in names:
            record.run(name, partial(part, name))
    written = json.loads((tmp_path / "check.json").read_text())
    raises, dies, hangs, answer = written["parts"].values()
    assert "ValueError: cannot read" in raises["failures"][0] and os.getcwd() not in raises["failures"][0]
    assert "exit code 3" in dies["failures"][0] and "out of time" in hangs["failures"][0]
    assert (answer["status"], answer["result"], written["passed"]) == ("passed", {"value": 7}, False)


def test_a_part_gets_a_third_of_the_budget_and_none_starts_after_it(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr("benchmarks.gpu_check.record.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    record, deadlines = Results(tmp_path / "check.json", 90, list("abc")), []
    for name, clock[0] in zip("abc", (10, 80, 90), strict=True):
        deadlines.append(record.run(name, lambda deadline: {"deadline": deadline}).get("deadline"))
    assert deadlines == [40, 90, None]
    assert "c: not run\n    The time budget was spent." in record.summary() and not record.content["passed"]


def test_each_marked_test_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_some.py").write_text(TESTS)
    result = marked_tests.run_marked_tests(True, time.monotonic() + 120, tmp_path)
    outcomes = {name.split("::")[1]: outcome for name, outcome in result["outcomes"].items()}
    assert outcomes == {"test_right": "passed", "test_wrong": "failed", "test_absent": "skipped"}
    (failure,) = result["failures"]
    assert "assert (1 + 1) == 3" in failure


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ((1e-6, 0.02, 0.039), []),
        ((1e-6, 0.02, 0.041), ["In bfloat16, our gradient is off by 0.041"]),
        ((2e-3, 0.02, 0.02), ["In float32, our gradient is off by 0.002"]),
        ((1e-6, 0.02, float("nan")), ["In bfloat16, our gradient is off by nan"]),
        ((1e-6, 0.3, 0.3), ["In bfloat16, TRL's own gradient is off by 0.3"]),
    ],
)
def test_the_gradients_tolerance_is_twice_trls_own_error(errors, expected):
    assert [failure.rsplit(",", 1)[0] for failure in judge(*errors)["failures"]] == expected


@pytest.mark.slow
def test_a_fault_that_only_the_backward_pass_shows_fails_in_both_precisions(monkeypatch):
    attend = Packing.attend

    def without_the_first_prompts_gradient(self, query, key, value, kernel):
        value = torch.cat([value[:, :, :100].detach(), value[:, :, 100:]], dim=2)
        return attend(self, query, key, value, kernel)

    monkeypatch.setattr(Packing, "attend", without_the_first_prompts_gradient)
    result = check_gradient(None, SMALL)
    assert [failure.split(",")[0] for failure in result["failures"]] == ["In float32", "In bfloat16"], result


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'File "{ROOT}/benchmarks/speed.py", line 3', 'File "benchmarks/speed.py", line 3'),
        ('File "/opt/ada/lib/site-packages/trl/utils.py"', 'File "trl/utils.py"'),
        ("../../ada/site-packages/trl/utils.py:7: in f", "trl/utils.py:7: in f"),
        ("No file '/home/Ada Byron/secret plan/a.bin'", "No file '<path>'"),
        ("wrote /scratch/project7/run, and ../../project7/x.py:3", "wrote <path>, and <path>"),
        ("ada@engine-1 got 3 / 4 of n/2", "<name>@<name> got 3 / 4 of n/2"),
    ],
)
def test_a_failure_names_no_user_host_or_folder(monkeypatch, text, expected):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/Ada Byron"))
    monkeypatch.setattr("platform.node", lambda: "engine-1")
    monkeypatch.setenv("USER", "ada")
    assert anonymous(text) == expected
