"""The expected values follow CodeContests' tester_sandboxer.cc and LiveCodeBench's testing_util.py."""

import json

import pytest

from tests.rewards.test_code import grade
from trl_multiadv.rewards.code.sandbox.matching import same_output

LAYOUTS = {
    "plain": lambda output: [{"input": "4\n", "output": output}],
    "CodeContests": lambda output: {"input": ["4\n"], "output": [output]},
    "LiveCodeBench": lambda output: json.dumps([{"input": "4\n", "output": output, "testtype": "stdin"}]),
}
ALL, CONTESTS, BENCH = set(LAYOUTS), {"CodeContests"}, {"LiveCodeBench"}


@pytest.mark.parametrize(
    ("output", "expected", "accepting"),
    [
        ("1 2 \n\n", "1 2", ALL),
        ("0.3333333", "0.333333", ALL),
        ("Yes", "YES", CONTESTS),
        ("1\n2", "1 2", CONTESTS),
        ("a  b", "a b", CONTESTS),
        ("0.3333333", "0.333330", CONTESTS),
        ("123.000002", "123", CONTESTS),
        ("1.2345678901234568e+17", "123456789012345678.0", CONTESTS),
        ("\n *\n***", "*\n***", CONTESTS | BENCH),
        ("1 2", " 1  2", CONTESTS | BENCH),
        ("2.0 +3 011", "2 3 11", CONTESTS | BENCH),
        ("0.33335", "0.33333", set()),
        ("1 2 3", "1 2", set()),
        ("", "0", set()),
        ("nan", "0.5", set()),
        ("sNaN", "1", set()),
        ("1e999", "2e999", set()),
        # CodeContests' own runner takes these for one double.
        ("1000000000000000001", "1000000000000000000", set()),
    ],
)
def test_each_runner_compares_outputs_in_its_own_way(output, expected, accepting):
    assert {runner for runner in ALL if same_output(output, expected, False, runner)} == accepting


@pytest.mark.long
@pytest.mark.parametrize(
    ("program", "accepting", "bug_free"),
    [
        ("print(math.isqrt(int(input())))", BENCH, BENCH),
        ("print(median(loads(f'[0, 2, {stdin.readline()}]')))", BENCH, BENCH),
        ("def f(n): return n and 1 + f(n - 1)\nprint(f(30000) // 15000)", BENCH, BENCH),
        ("from os import *\nn = 1\ndef f():\n nonlocal n\n n += 1\nf()\nprint(n)\nreturn\nprint(3)", BENCH, BENCH),
        ("print(int(open('/dev/stdin').read()) // 2)", ALL, ALL),  # LiveCodeBench's own runner has no such file.
        ("print(2)\nexit(1)", CONTESTS | BENCH, set()),
        ("while True: print(int(input()) // 2)", CONTESTS, set()),
        ("import threading\nthreading.Thread(target=lambda: print(2) or 1 / 0).start()", ALL, set()),
        ("import sys, threading\nthreading.Thread(target=lambda: print(2) or sys.exit()).start()", ALL, ALL),
        ("print(3)\nexit(1)", set(), set()),
    ],
)
def test_each_runner_runs_a_program_in_its_own_way(program, accepting, bug_free):
    got = {runner: grade(program, layout("2\n"), isolation="process", timeout=30) for runner, layout in LAYOUTS.items()}
    assert got == {runner: (runner in accepting, runner in bug_free) for runner in ALL}


@pytest.mark.parametrize("write", [dict, json.dumps, repr])
def test_kodcode_pairs_are_one_test_each(write):
    tests = write({"stdin": ["1 2", "2 2"], "stdout": ["3", "4"]})
    assert grade("a, b = map(int, input().split())\nprint(a * b)", tests, isolation="process") == (0.5, 1)
