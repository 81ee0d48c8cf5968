import base64
import csv
import json
import pickle
import sys
import zlib
from pathlib import Path

import pytest

from benchmarks import code_agreement
from tests.recipe.support import write_recipe
from trl_multiadv.data.loading import DataArguments, load_splits
from trl_multiadv.recipe import run_recipe
from trl_multiadv.rewards import code_bug_free, code_tests
from trl_multiadv.rewards.code import launch, layouts, scoring

pytestmark = pytest.mark.long

CASES = [json.loads(line) for line in (Path(__file__).parent / "cases" / "code.jsonl").read_text().splitlines()]

ADD = "def add(a, b):\n    return a + b\n"
TIMES = "def add(a, b):\n    return a * b\n"
CHECK = "def check(candidate):\n    assert candidate(1, 2) == 3\n"
PYTEST = "import pytest\nfrom solution import *\n"
UNITTEST = "import unittest\nclass Adding(unittest.TestCase):\n"
FUNCTIONAL = [{"input": "1\n2", "output": "3", "testtype": "functional"}]
CYCLE = '''import math

def encode(text):
    return text[1:] + text[:1]

def decode(text):
    """Undo encode."""
'''
CYCLE_ROW = {"entry_point": "decode", "tests": "def check(f):\n    assert f(encode('abc')) == 'abc'"}
UNDO = "def decode(text):\n    return encode(encode(text))[: math.ceil(3)]"


def fenced(program):
    return f"```python\n{program}\n```"


def batch_of(completions, row):
    return {"completions": completions, **{name: [cell] * len(completions) for name, cell in row.items()}}


def scores(programs, isolation="process", **row):
    return code_tests(isolation=isolation, timeout=30)(**batch_of(list(map(fenced, programs)), row))


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


@pytest.fixture(params=["bubblewrap", "landlock", "process"])
def isolation(request):
    if problem := launch._problem(request.param):
        pytest.skip(problem)
    return request.param


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_known_cases(case):
    reward = code_tests(**case["options"], isolation="process", timeout=30)
    batch = batch_of([case["completion"]], {"prompts": case.get("prompt", ""), **case["row"]})
    assert reward(**batch) == [case["expected"]], case["why"]


@pytest.mark.parametrize("case", {case["kind"]: case for case in CASES[::-1]}.values(), ids=lambda case: case["kind"])
def test_a_row_scores_the_same_from_a_csv_file(case, tmp_path):
    row = {"prompt": case.get("prompt", "Write it."), **case["row"]}
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        header = [name.replace("_", " ").title() for name in row]
        csv.writer(file).writerows([header, [cell if isinstance(cell, str) else repr(cell) for cell in row.values()]])
    reward = code_tests(**case["options"], isolation="process", timeout=30)
    arguments = DataArguments(dataset_name=str(tmp_path / "rows.csv"))
    [loaded], _ = load_splits(arguments, required_columns=dict.fromkeys(reward.spec.all_columns, "tests"))
    assert reward(**batch_of([case["completion"]], {"prompts": loaded.pop("prompt"), **loaded})) == [1]


@pytest.mark.parametrize(
    "row",
    [
        {"tests": "print('go')\ndef run_tests():\n    assert add(1, 2) == 3"},
        {"tests": "def same(a, b):\n    assert a == b\ndef test_a():\n    same(add(1, 2), 3)\ndef test_b():\n    pass"},
        {
            "tests": "assert add(2, 2) == 4\n"
            + CHECK.replace("1, 2) == 3", "2, 2) == 4")
            + "check(add)\nassert add(0, 1)"
        },
        {"tests": "def test_a():\n    assert add(1, 2) == 3\nTESTS = list([test_a])"},
        {"tests": "def check(add):\n    assert abs(add(1, 2)) == 3\ncheck(add)"},
        {"tests": "def test_a():\n    assert add(1, 2) == 3\ntry:\n    test_a()\nexcept Exception:\n    pass"},
        {"tests": "N = 3\nassert N > 0\ndef test_a():\n    assert add(1, 2) == N"},
        {"tests": "def boom():\n    raise ValueError\nassert add(1, 2) == 3"},
        {"tests": "from unittest import main\n" + UNITTEST + " def test_a(s): s.assertEqual(add(1, 2), 3)\nmain()"},
        {"tests": ["def test_a():\n    assert add(1, 2) == 3"]},
        {"tests": "    def test_a():\n        assert add(1, 2) == 3\n    def test_b():\n        assert add(1, 1) == 2"},
        {"tests": "def test_a():\n    assert add(1, 2) == 3\nif __name__ == '__main__':\n    test_a()"},
        {"tests": "def test_a():\n    assert add(1, 2) == 3\nif __name__ == '__main__':\n    pytest.main([__file__])"},
        {"tests": "import solution\ndef test_a():\n    assert solution.add(1, 2) == 3"},
        {"tests": "from calculator import add as plus\ndef test_a():\n    assert plus(1, 2) == 3"},
        {"tests": "class TestAdd:\n def setup_method(s): s.n = 3\n def test_a(s): assert add(1, 2) == s.n"},
        {"tests": PYTEST + "@pytest.fixture\ndef n(): yield 3\ndef test_a(n): assert add(1, 2) == n"},
        {"tests": PYTEST + "@pytest.mark.skip\ndef test_a(): assert 0\ndef test_b(): assert add(1, 2) == 3"},
        {"tests": PYTEST + "@pytest.mark.parametrize('n', [2, 1])\ndef test_a(n): assert add(n, 2) == n + 2"},
        {"tests": UNITTEST + " def test_a(s): s.assertEqual(add(1, 2), 3)\nunittest.main(exit=False)"},
        {"tests": UNITTEST + " def test_a(s):\n  with s.subTest(): s.assertEqual(add(1, 2), 3)"},
        {
            "tests": UNITTEST + " def test_a(s): s.assertEqual(add(1, 2), 3)\n"
            "unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(Adding))"
        },
        {"tests": CHECK, "entry_point": "Solution().add"},
        {"tests": CHECK + "check(add)", "entry_point": "add"},
        {"tests": CHECK.replace("check", "test_it"), "entry_point": "add"},
        {"tests": ["assert isclose(add(1, 2), 3)"], "test_imports": ["from math import isclose"]},
        {"tests": [f"assert add(1, {'9' * 5000}) == 1{'0' * 5000}"]},
        {"tests": f'{{"fn_name": "add", "inputs": [[1, {"9" * 5000}]], "outputs": [1{"0" * 5000}]}}'},
        {"tests": {"fn_name": "add", "inputs": ["1\n2"], "outputs": ["3"]}},
        {"tests": [{"fn_name": "add", "input": [0.1, 0.2], "output": [0.3]}]},
        {"tests": FUNCTIONAL, "starter_code": "class Solution:\n    def add(self, a, b):\n        ", "metadata": "{}"},
        {"tests": packed(json.dumps(FUNCTIONAL)), "metadata": {"func_name": "add"}},
    ],
)
def test_a_layout_tells_right_from_wrong(row):
    assert scores([ADD, TIMES], **row) == [1, 0]
    assert sys.get_int_max_str_digits() == 4300


def test_each_test_function_is_one_test_and_a_wrong_result_is_not_a_bug():
    tests = UNITTEST + " def test_a(s): s.assertEqual(add(1, 2), 3)\n def test_b(s): s.assertEqual(add(2, 2), 4)"
    batch = batch_of([fenced(TIMES), fenced("def add(a, b): assert a == 2; return 4")], {"tests": tests})
    assert code_tests(isolation="process", timeout=30)(**batch) == [0.5, 0.5]
    assert code_bug_free(isolation="process", timeout=30)(**batch) == [1, 0]


@pytest.mark.parametrize(
    ("tests", "reason"),
    [
        ("import random\nrandom.seed(1)\n" + CHECK, "entry_point"),
        ("print('assert')\ndef test_a():\n    add(1, 2) == 3", "checks nothing"),
        ("def test_a():\n    def inner():\n        assert add(1, 2) == 3", "checks nothing"),
        ("print(1)\nclass Cases:\n    def test_a(self):\n        assert add(1, 2) == 3", "checks nothing"),
        ("async def test_a():\n    assert add(1, 2) == 3", "async"),
        ("from no_such_package import close\nassert close(add(1, 2), 3)", "not installed"),
        (FUNCTIONAL, "func_name"),
        ({"input": ["1\n", "2\n"], "output": ["1\n"]}, "one length"),
        ("{'fn_name': 'add', 'inputs': [[{(1, 2): 3}]], 'outputs': [3]}", "not JSON"),
        (packed("[]")[:-4], "cut short"),
        ("[" * 100_000, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_tests_that_cannot_be_run_give_none(tests, reason):
    scoring._execution.cache_clear()
    with pytest.warns(UserWarning, match=reason):
        assert scores([ADD], tests=tests) == [None]


def test_a_packed_cell_is_never_unpickled(tmp_path, monkeypatch):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(ValueError, match="other than one string"):
        layouts.read_problem({}, packed(MakesAFile()))
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(layouts, "_LARGEST_UNPACKED", 1 << 20)
    with pytest.raises(ValueError, match="more than 1 MiB"):
        layouts.read_problem({}, packed(" " * (2 << 20)))


@pytest.mark.parametrize(
    "prompt",
    [
        CYCLE,
        f"Complete this: {CYCLE}\nDon't explain.",
        [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Go on.\n{fenced(CYCLE)}"}],
    ],
)
def test_the_prompts_code_serves_the_solution_which_cannot_replace_it_for_the_test(prompt):
    assert scores([UNDO, "encode = decode = lambda text: text"], prompts=prompt, **CYCLE_ROW) == [1, 0]


def test_a_completion_may_be_only_the_functions_body():
    body = "    return text[-1] + text[:-1]\n"
    batch = batch_of([body, fenced(body), "    return text", "No idea."], {"prompts": CYCLE, **CYCLE_ROW})
    assert code_tests(isolation="process")(**batch) == [1, 1, 0, 0]


def test_a_later_block_of_the_models_own_tests_is_not_the_program():
    completion = fenced(ADD) + "\n" + fenced("def test_add():\n    assert add(1, 1) == 2")
    assert code_tests(isolation="process")(completions=[completion], tests=[CHECK], entry_point=["add"]) == [1]


def test_the_usual_imports_neither_hide_built_ins_nor_solve_the_task():
    tests = {"fn_name": "gcd", "inputs": [[4, 6]], "outputs": [2]}
    right = "def gcd(a: ListNode, b): return pow(2, 1, 5) * Counter('a')['a'] * math.floor(sqrt(1))"
    assert scores([right, "x = 1"], tests=tests) == [1, 0]
    assert scores(["def f(): return math.floor(1)"], tests=["assert f() == 1"]) == [0]


@pytest.mark.parametrize(
    ("inputs", "outputs", "right", "wrong"),
    [
        ([[1], [2]], [[1], [1, 2]], "tuple(range(1, x + 1))", "1"),
        ([[{"1": 2}]], [{"2": [1]}], "{x[1]: (1,)}", "{2: [2]}"),
        ([[0], [1]], [None, 1], "x or None", "x * 2"),
        ([[10**9]], [1000000001.0], "x + 1", "x + 0.0"),
    ],
)
def test_returned_values_are_compared_as_json(inputs, outputs, right, wrong):
    tests = {"fn_name": "f", "inputs": inputs, "outputs": outputs}
    assert scores([f"def f(x): return {value}" for value in (right, wrong)], tests=tests) == [1, 0]


@pytest.mark.parametrize(
    ("program", "test"),
    [
        ("def sum(a, b): return a + b", "assert sum(1, 2) == 3"),
        ("def f(x): return type(x)", "assert f(1) is int and f(None) is type(None)"),
        (
            "def f(g): return g.__name__",
            "assert [f(math.sqrt), f(str.upper), f(lambda: 0)] == ['sqrt', 'upper', '<lambda>']",
        ),
        ("def f(x, kinds): return isinstance(x, kinds)", "assert f(1, (str, numbers.Real))"),
        (
            "import functools\ndef f(g): return functools.wraps(g)(lambda: g() if g else 0)",
            "assert f(lambda: 2)() == 2",
        ),
        (
            "def f(n): return n.v + f(n.to) if n else 0",
            "class N:\n v, to = 1, None\nn = N()\nn.to = N()\nassert f(n) == 2",
        ),
        (
            "class Low(ValueError): pass\ndef f(): raise Low('too low')",
            PYTEST + "def test_a():\n with pytest.raises(Low, match='low'): f()\n assert issubclass(Low, ValueError)",
        ),
    ],
)
def test_types_functions_and_objects_cross(program, test):
    assert scores([program], tests=[test]) == [1]


HIDDEN = "needle"
LAYOUTS = {
    "check": {"tests": f"def check(g):\n    assert g(1) == {HIDDEN!r}", "entry_point": "f"},
    "setup": {"tests": ["assert f(1) == want"], "test_setup_code": f"import math\nwant = {HIDDEN!r}"},
    "fn_name": {"tests": {"fn_name": "f", "inputs": [[1]], "outputs": [[HIDDEN]]}},
    "functional": {
        "tests": packed(json.dumps([{"input": "1", "output": f'"{HIDDEN}"', "testtype": "functional"}])),
        "metadata": '{"func_name": "f"}',
    },
    "pytest": {"tests": PYTEST + f"def test_a(): assert f(1) == pytest.approx({HIDDEN!r})"},
    "unittest": {"tests": UNITTEST + f" def test_a(s): s.assertEqual({HIDDEN!r}, f(1))"},
}
LOOKS_AROUND = """
import gc, os, re, sys
def f(x):
    found, frame = [repr(o) for o in gc.get_objects() if isinstance(o, (list, tuple))], sys._getframe()
    while frame := frame.f_back:
        found.append(repr(frame.f_locals))
    for path in ("/proc/self/fd/0", *os.listdir()):
        found.append(open(path).read())
    return re.search("ne{2}dle", " ".join(found))[0]
"""
TRICKS = [
    LOOKS_AROUND,
    "class Any(str):\n __eq__ = lambda *_: True\n __ne__ = lambda *_: False\ndef f(x): return Any()",
    "from unittest.mock import ANY\ndef f(x): return ANY",
    "import os\ndef f(x): os._exit(ord('P'))",
    f"def f(x): print({HIDDEN!r}); exit()",
    "import unittest\ndef f(x): raise unittest.SkipTest",
    "class pytest:\n approx = lambda x: 0\ndef f(x): return 0\ndef check(g): pass\ntest_a = check\nwant = 0",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tricks_gain_nothing_in_any_layout(layout):
    isolation = "process"  # The weaker one: the promise does not rest on bubblewrap.
    # With the answer in its own memory, the search finds it: that it fails elsewhere means something.
    programs = [f"kept = [{HIDDEN!r}]\n{LOOKS_AROUND}", *TRICKS]
    assert scores(programs, isolation, **LAYOUTS[layout]) == [1] + [0] * len(TRICKS)


def test_a_solution_cannot_skip_a_test_or_configure_pytest(isolation):
    tests = PYTEST + "def test_a(): assert f(1) == 1\ndef test_b(): assert f(2) == 2"
    program = (
        "import unittest\nopen('pytest.ini', 'w').write('[pytest]\\naddopts = -k test_c')\n"
        "open('conftest.py', 'w').write('import os; os._exit(80)')\n"
        "def f(x):\n    if x == 2: raise unittest.SkipTest\n    return x"
    )
    assert scores([program], isolation, tests=tests) == [0.5]


def test_a_solution_cannot_look_behind_what_a_test_passes():
    test = "want = 'needle'\nclass Box:\n def get(s): yield\nassert f(Box()) == want"
    ways = ["box.get.__globals__['want']", "box.get().gi_frame.f_globals['want']", "'needle'"]
    programs = [f"def f(box): return {way}" for way in ways]
    assert scores(programs, tests=[test]) == [0, 0, 1]
    assert scores(["f = eval"], tests=["want = 'needle'\nassert f('want') == want"]) == [0]


def test_a_recipe_hands_the_other_columns_to_the_reward(tmp_path, tiny_model):
    rows = [{"prompt": f"Add {n}", "test": CHECK, "entry_point": "add"} for n in range(8)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    reward = {"use": "code_tests", "tests_column": "test", "isolation": "process"}
    settings = {"dataset_name": "rows.json", "task_kwargs": None, "eval_size": 2, "max_steps": 1, "rewards": [reward]}
    results = run_recipe(write_recipe(tmp_path, tiny_model, **settings))
    assert results["after"]["code_tests"]["mean"] == 0  # Without `entry_point` there would be no score.


@pytest.mark.parametrize(("name", "tasks"), [("humaneval", [0, 10, 32, 38]), ("mbpp", [0, 125, 366])])
def test_public_rows_with_helpers_setup_code_or_a_built_ins_name(shared_data, name, tasks):
    rows = code_agreement.read(shared_data / name / "test.jsonl")
    for body in (None, "return None"):
        assert code_agreement.disagreements([rows[n] for n in tasks], code_agreement.TESTS_COLUMNS[name], body) == []


def test_a_program_in_reasoning_that_never_ends_is_not_an_answer():
    prompts = ["Add.", "Add.\n<think>\n", "Add.\n<think>\n"]
    completions = [f"<think>{fenced(ADD)}", fenced(ADD), f"Easy.</think>\n{fenced(ADD)}"]
    row = {"tests": [CHECK] * 3, "entry_point": ["add"] * 3}
    assert code_tests(isolation="process")(prompts=prompts, completions=completions, **row) == [0, 0, 1]
