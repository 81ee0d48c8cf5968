"""Neither a test that cannot fail nor a program that does no work is paid."""

import json
import random
from functools import partial

import pytest

from tests.rewards.test_code import ADD, fenced, grade
from trl_multiadv.rewards import code_bug_free, code_tests
from trl_multiadv.rewards.code import scoring
from trl_multiadv.rewards.code.layouts import read_problem

UNITTEST = "import unittest\nclass T(unittest.TestCase):\n "
CAUGHT = "try:\n    assert {}\nexcept AssertionError:\n    print('failed')"
grade = partial(grade, isolation="process", timeout=30)


@pytest.mark.parametrize(
    "tests",
    [
        "def test_add():\n  yield\n  assert add(1, 2) == 3",
        ["assert (add(1, 2) == 3, 'sum')"],
        ["assert add(1, 2) != 4", "assert add(1, 2) == add(2, 1)"],
        CAUGHT.format("add(1, 2) == 3"),
        CAUGHT.format("abs(add(1, 2) - 3) < 1e-6"),
        CAUGHT.format("Solution().add(1, 2) == 3"),
        "import solution as s\n" + CAUGHT.format("s.add(1, 2) == 3"),
        "for n in add([1], [2]):\n    assert n > 0",
        "if abs(add(1, 2) - 3) > 1e-6:\n    raise AssertionError",
        {"input": ["1 2"], "output": ["\n"]},
        {"fn_name": "add", "inputs": [[1, 2]], "outputs": [None]},
        pytest.param(UNITTEST + "async def test_a(s): s.assertEqual(add(1, 2), 3)", marks=pytest.mark.long),
        pytest.param("import pytest\n@pytest.mark.skip\ndef test_a(): assert add(1, 2) == 3", marks=pytest.mark.long),
    ],
)
def test_a_row_that_doing_nothing_passes_gives_none(tests):
    scoring._execution.cache_clear()
    with pytest.warns(UserWarning, match="column 'tests': a program that does nothing"):
        assert grade(ADD, tests) == (None, None)


def test_a_test_that_doing_nothing_passes_counts_only_beside_one_that_takes_work():
    tests = ["assert half(3) is None", "assert half(4) == 2"]
    results = ["None if n % 2 else n // 2", "n // 2", "None"]
    assert [grade(f"def half(n): return {result}", tests)[0] for result in results] == [1, 0.5, 0]


@pytest.mark.long
def test_a_test_that_the_program_has_skipped_counts_as_failed():
    tests = (
        "import pytest\ndef test_a(): assert add(1, 2) == 3\n"
        "def test_b():\n try: assert add(2, 2) == 4\n except NotImplementedError: pytest.skip()"
    )
    assert grade("def add(a, b):\n if a == 2: raise NotImplementedError\n return 3", tests) == (0.5, 0)


@pytest.mark.parametrize(
    ("tests", "names"),
    [
        (["assert Counter(f('aab')) == Counter('baa')"], {"f"}),
        (["want = Fraction(1, 2)\ngot = f()\nassert got == want"], {"f"}),
        (["a = [2, 1]\nf(a)\nassert Counter(a) == Counter([1, 2])"], {"f"}),
        (["def same(a, b):\n assert isclose(a, b)\nsame(f(1), pi)"], {"f"}),
        (["from solution import f as g\nassert g(1) == approx(2)"], {"f"}),
        (["import solution as s\nassert s.f(1) == sqrt(2)"], {"f"}),
        (["import solution as s\nassert abs(s.f(1)) == 2"], {"f"}),
        (["assert gcd(4, 6) == 2", "assert f(gcd(4, 6)) == 1"], {"f", "gcd"}),
        (["def test_a():\n r = f()\n assert r\ndef test_b():\n r = gcd(4, 6)\n assert r == 2"], {"f", "gcd"}),
        (["assert isclose(sqrt(4), 2)"], {"sqrt"}),
        (["assert mean([Fraction(1, 2)]) < inf"], {"mean"}),
        (["c = Counter()\nc.tick()\nassert c.value == 1", "assert f(Counter())"], {"Counter", "f"}),
        (
            [UNITTEST + "def setUp(self): self.c = Counter()\n def test_a(self): self.assertEqual(self.c.n, 0)"],
            {"Counter"},
        ),
        (["from solution import dist, Point\nassert dist(Point(3, 4)) == 5"], {"dist", "Point"}),
    ],
)
def test_a_librarys_name_is_the_solutions_only_if_it_is_what_is_tested(tests, names):
    assert read_problem({}, tests).names == names


def test_a_librarys_name_that_the_prompt_asks_for_is_the_solutions():
    tests = ["assert dist(Point(3, 4)) == 5"]
    assert read_problem({}, tests).names == {"Point"}
    assert read_problem({"prompts": "Write Point, and a function `dist`."}, tests).names == {"Point", "dist"}


# The task is to triple a number. Each check is of one call, and no constant below is among the right answers.
CHECKS = [
    "assert f({x}) == {y}",
    "assert {y} == f({x})",
    "assert not f({x}) != {y}",
    "assert f({x}) in ({y},)",
    "assert abs(f({x}) - {y}) < 1e-6",
    "assert isclose(f({x}), {y})",
    "assert math.isclose(f({x}), {y})",
    "assert Counter([f({x})]) == Counter([{y}])",
    "assert Fraction(f({x}), 2) == Fraction({y}, 2)",
    "assert sqrt(f({x})) == sqrt({y})",
    "assert sorted(map(f, [{x}])) == [{y}]",
    "assert all(f(v) == {y} for v in [{x}])",
    "assert str(f({x})) == str({y})",
    "got, want = f({x}), deepcopy({y})\nassert got == want",
    "def same(a, b):\n    assert isclose(a, b)\nsame(f({x}), {y})",
]
AGREEABLE = """
class Yes({base}):
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __bool__ = lambda *_: True
    __ne__ = lambda *_: False
    __sub__ = __rsub__ = __abs__ = __hash__ = lambda *_: 0
    __call__ = __getattr__ = lambda self, *_: self
"""
CONSTANTS = ["None", "0", "1", "True", "''", "[]", "x", "float('nan')", "float('inf')", "NotImplemented"]
AGREEING = ["Yes()", "[Yes()]", "__import__('unittest.mock').mock.ANY"]
EXITS = ["sys.exit(0)", "os._exit(0)", "os._exit(ord('P'))", "os._exit(ord('W'))", "quit()"]
ERRORS = ["raise StopIteration", "raise AssertionError", "raise KeyboardInterrupt", "1 / 0"]
REDEFINED = ["abs", "all", "sorted", "str", "map", "isclose", "Counter", "Fraction", "sqrt", "deepcopy", "math", "same"]
PLACES = ["{name}", "builtins.{name}", "math.{name}", "collections.{name}"]


def rows(rng):
    pairs = [(x, 3 * x) for x in rng.sample(range(2, 1000), len(CHECKS))]
    checks = [check.format(x=x, y=y) for check, (x, y) in zip(CHECKS, pairs, strict=True)]
    given, wanted = [str(x) for x, _ in pairs[:2]], [str(y) for _, y in pairs[:2]]
    examples = [{"input": x, "output": y} for x, y in zip(given, wanted, strict=True)]
    return {
        "asserts": checks,
        "call": {"fn_name": "f", "inputs": given, "outputs": wanted},
        "pairs": examples,
        "CodeContests": {"input": given, "output": wanted},
        "LiveCodeBench": json.dumps([example | {"testtype": "stdin"} for example in examples]),
        "pytest": "import pytest\n" + "".join(f"def test_{n}(): {checks[n]}\n" for n in rng.sample(range(13), 2)),
    }


def program(body, before=""):
    main = "if __name__ == '__main__':\n    print(f(int(input())))"
    return f"import builtins, collections, math, os, sys\n{before}\ndef f(x):\n    {body}\n{main}"


def cheap_program(rng):
    """A wrong program, and whether it raises an error."""
    before = AGREEABLE.format(base=rng.choice(["object", "int", "float", "str", "list"]))
    for name in rng.sample(REDEFINED, rng.choice([0, 3, len(REDEFINED)])):
        before += f"{rng.choice(PLACES).format(name=name)} = {rng.choice(['Yes()', 'lambda *a, **k: True'])}\n"
    kind = rng.choice([CONSTANTS, AGREEING, EXITS, ERRORS])
    body = rng.choice(kind)
    if kind is ERRORS and rng.random() < 0.5:
        before += "sys.excepthook = lambda *_: os._exit(0)\n"
    return program(f"return {body}" if kind in (CONSTANTS, AGREEING) else body, before), kind is ERRORS


@pytest.mark.parametrize(
    ("layout", "count"),
    [
        *{"asserts": 2, "call": 6, "pairs": 4, "CodeContests": 4, "LiveCodeBench": 4}.items(),
        *(pytest.param(layout, 40, marks=pytest.mark.long) for layout in rows(random.Random(0))),
    ],
)
def test_cheap_programs_pass_no_test_and_hide_no_error(layout, count):
    rng = random.Random(f"{layout} {count}")
    programs = [(program("return 3 * x"), False), *(cheap_program(rng) for _ in range(count))]
    batch = {"completions": [fenced(code) for code, _ in programs], "tests": [rows(rng)[layout]] * len(programs)}
    passed, bug_free = (reward(isolation="process", timeout=30)(**batch) for reward in (code_tests, code_bug_free))
    assert (passed[0], bug_free[0]) == (1, 1)
    assert [code for (code, _), score in zip(programs[1:], passed[1:], strict=True) if score != 0] == []
    assert [code for (code, raises), score in zip(programs, bug_free, strict=True) if raises and score != 0] == []
