import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trl_multiadv.rewards import code_bug_free, code_tests
from trl_multiadv.rewards.code.layouts import COMPANIONS, read_problem
from trl_multiadv.rewards.code.program import program_of
from trl_multiadv.rewards.code.sandbox.matching import same_output, same_value

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

PIECES = [
    *(
        "```python\n",
        "```",
        "\n",
        "\r\n",
        "    ",
        "\t",
        "<think>",
        "</think>",
        "\0",
        "\ud800",
        "é",
        "(",
        ")",
        "'''",
        "[",
    ),
    *("def f(x):", "def test_a():", "def check(f):", "class TestA:", "class Solution:", "async ", "@", "return x"),
    *("assert f(1) == 2", "import pytest", "from . import f", "from solution import *", "exit()", "raise ", "eJw", "1"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
KEYS = ["input", "output", "inputs", "outputs", "fn_name", "testtype", "metadata", "role", "content"]
cells = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["f", "functional", "user"]) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.tuples(inner, inner) | st.dictionaries(st.integers(), inner, max_size=2),
    max_leaves=6,
)
ROWS = [
    {"tests": ["assert f(1) == 'two'"]},
    {"tests": {"input": ["1"], "output": ["2.5"]}},
    {"tests": {"fn_name": "f", "inputs": [[1]], "outputs": [2.5]}},
    {"tests": "def check(g):\n    assert g(1) == 'two'", "entry_point": "f", "prompts": "def f(x):\n    'Go.'\n"},
]


def grade(completion, row, timeout):
    batch = {"completions": [completion], **{name: [cell] for name, cell in row.items()}}
    return [reward(isolation="process", timeout=timeout)(**batch)[0] for reward in (code_tests, code_bug_free)]


@seeded
@given(st.dictionaries(st.sampled_from(COMPANIONS[1:]), cells, max_size=2), texts, cells, st.booleans(), texts)
def test_any_row_is_read_or_refused_and_any_text_has_a_program(row, prompt, cell, as_json, completion):
    with contextlib.suppress(ValueError):
        problem = read_problem({**row, "prompts": prompt}, json.dumps(cell) if as_json else cell)
        assert len(program_of(completion, problem)) <= len(completion)


@settings(seeded, max_examples=20)
@given(texts, st.sampled_from(ROWS))
def test_no_text_raises_or_is_paid(text, row):
    assert grade(f"```python\n{text}\n```", row, timeout=3) in ([0, 0], [0, 1])


@pytest.mark.parametrize(
    "program",
    [
        "(" * 100_000,
        "x = " + "9" * 3_000_000,
        "def f(x):\n    a = []\n    a.append(a)\n    return a",
        "def f(x): return 1 << 10**8",
        "def f(x): return range(10**30)",
        "def f(x):\n    import signal, time\n    signal.signal(15, signal.SIG_IGN)\n    time.sleep(600)",
    ],
    ids=lambda program: program[-16:],
)
def test_an_enormous_or_endless_program_scores_zero(program):
    assert grade(f"```python\n{program}\n```", ROWS[2], timeout=0.3)[0] == 0


@seeded
@given(values)
def test_a_value_equals_its_json(value):
    assert same_value(value, json.loads(json.dumps(value)))
    assert not same_value([value], json.loads(json.dumps([value, value])))


@seeded
@given(st.integers(), st.integers(), st.sampled_from(["{}", "{}.000"]))
def test_whole_numbers_get_no_tolerance(number, gap, form):
    assert same_output(str(number + gap), form.format(number), real=True) == (gap == 0)


@pytest.mark.parametrize(
    ("output", "expected", "real", "same"),
    [
        ("Case 1: 0.3333333 -0.0", "Case 1: 0.333333 0.000", True, True),
        ("1e-07", "0.000000100", True, True),
        ("1.9999999999", "2", True, True),
        ("3333333333333.3335", "3333333333333.333333", True, True),
        ("2.0", "2", False, False),
        ("11", "0011", True, False),
        ("0.33", "0.333333", True, False),
        ("1000000.51", "1000000.50", True, False),
        ("nan", "0.5", True, False),
        ("1e999", "0.5", True, False),
        ("0.5 0.5", "0.5", True, False),
        (" *", "*", False, False),
    ],
)
def test_printed_numbers(output, expected, real, same):
    assert same_output(output, expected, real) == same
