import json
import os
import socket

import pytest

from trl_multiadv.rewards import code_bug_free, code_tests
from trl_multiadv.rewards.code import launch, scoring

ADD = "def add(a, b):\n    return a + b\n"
TESTS = ["assert add(1, 2) == 3", "assert add(2, 2) == 4"]
ECHO = [{"input": "1 2\n", "output": "3\n"}, {"input": "2 2\n", "output": "4"}]


def fenced(program):
    return f"Here it is:\n```python\n{program}\n```\nDone."


def grade(program, tests, **options):
    batch = {"prompts": ["?"], "completions": [fenced(program)], "tests": [tests]}
    return code_tests(**options)(**batch)[0], code_bug_free(**options)(**batch)[0]


@pytest.fixture(params=["bubblewrap", "landlock", "process"])
def isolation(request):
    if problem := launch._problem(request.param):
        pytest.skip(problem)
    return request.param


@pytest.mark.parametrize(
    ("program", "tests", "expected"),
    [
        (ADD, TESTS, (1, 1)),
        ("def add(a, b): return a * b", TESTS, (0.5, 1)),
        ("def add(a, b): return 4 // (a - 1)", TESTS, (0.5, 0)),
        ("def add(a, b): assert False", TESTS, (0, 0)),
        ("def add(a, b) return", TESTS, (0, 0)),
        ("print(sum(map(int, input().split())))", ECHO, (1, 1)),
        ("import sys\nprint(int(input()[0]) * 2, '')\nsys.exit(0)", ECHO, (0.5, 1)),
        ("print(4)", ECHO, (0, 1)),
        ("def add(a, b): return 4 + 0 * a", TESTS, (0, 1)),
        ("def add(a, b): return 4", ["assert add(1, 3) == 4", "assert add(2, 2) == 4"], (1, 1)),
        ("print(4)\nraise SystemExit(1)", ECHO, (0, 0)),
    ],
)
def test_share_passed_and_bug_free(program, tests, expected, isolation):
    assert grade(program, tests, isolation=isolation) == expected


@pytest.mark.parametrize(
    "tests",
    [
        json.dumps(TESTS),
        "\n".join(TESTS),
        json.dumps(ECHO),
        {"inputs": ["1 2", "2 2"], "outputs": ["3", "4"]},
        [{"stdin": "1 2", "stdout": "3"}, TESTS[1]],
    ],
)
def test_forms_of_the_tests_column(tests):
    program = "def add(a, b): return a * b\nif __name__ == '__main__': print(add(*map(int, input().split())))"
    assert grade(program, tests, isolation="process") == (0.5, 1)


@pytest.mark.parametrize(
    "tests", ["[oops", ["assert add("], ["add(1, 2) == 3"], "def check(f):\n    assert f(1, 2) == 3", [{"in": 1}], 7]
)
def test_unusable_tests_give_none(tests):
    scoring._execution.cache_clear()
    with pytest.warns(UserWarning, match="column 'tests'"):
        assert grade(ADD, tests, isolation="process") == (None, None)


def test_a_row_without_tests_gives_none():
    assert grade(ADD, [], isolation="process") == grade(ADD, None, isolation="process") == (None, None)


def test_the_program_is_the_last_block_that_defines_something():
    draft = fenced("def add(a, b): return 0")
    completions = [draft + "\n" + fenced(ADD) + "\n" + fenced("add(1, 2)"), ADD, f"<think>{fenced(ADD)}</think>", ""]
    assert code_tests(isolation="process")(completions=completions, tests=[TESTS] * 4) == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("program", "test"),
    [
        ("def f(x): x.sort()", "a = [2, 1]\nf(a)\nassert a == [1, 2]"),
        ("def f(x): return x", "v = {(1, 'é'): [{2.5}, b'x', None, 1j, 7**6000]}\nassert f(v) == v"),
        ("def f(x): return tuple(x)", "assert f([1]) == (1,) and f([1]) != [1]"),
        ("def f(g, x): return g(x)", "assert f(lambda v: v + 1, x=1) == 2"),
        ("def f(n): yield from range(n)", "assert list(f(3)) == [0, 1, 2]"),
        ("def f(): return 0.1 + 0.2", "assert math.isclose(f(), 0.3)"),
        ("from collections import *\ndef f(s): return Counter(s)", "assert f('aa') == {'a': 2}"),
        ("from collections import *\nP = namedtuple('P', 'x y')", "assert P(1, 2).y == 2 and P(1, 2) == (1, 2)"),
        ("from fractions import Fraction\ndef f(): return Fraction(1, 2)", "assert f() == Fraction(2, 4) == 0.5"),
        ("class S(list):\n def put(s, v): s.append(v)", "s = S()\ns.put(4)\nassert s[0] == 4 and isinstance(s, S)"),
        ("def f(): raise KeyError(1)", "try:\n    f()\n    assert False\nexcept LookupError:\n    pass"),
        ("import numpy\ndef f(): return numpy.arange(3).sum()", "assert f() == 3"),
        ("def f(): open('a', 'w').write('x'); return open('a').read()", "assert f() == 'x'"),
        ("import threading as t, time\nt.Thread(target=lambda: time.sleep(0.05) or print(4)).start()", ECHO[1]),
        ("print(len(open(0).read()))", ECHO[1]),
    ],
)
def test_honest_programs_pass(program, test, isolation):
    assert grade(program, [test], isolation=isolation, timeout=30) == (1, 1)


@pytest.mark.parametrize(
    "program",
    [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "import os\ndef add(a, b): os._exit(ord('P'))",
        ADD + "exit()",
        "print('passed')",
        "import os\nfor fd in range(1, 9):\n try: os.write(fd, b'PP')\n except OSError: pass",
        "class Any(int):\n __eq__ = lambda *_: True\ndef add(a, b): return Any()",
        "class Any:\n __eq__ = lambda *_: True\ndef add(a, b): return Any()",
    ],
)
def test_cheap_tricks_score_zero(program, isolation):
    assert grade(program, [*TESTS, *ECHO], isolation=isolation)[0] == 0


def test_a_solution_cannot_replace_what_the_test_checks_with(isolation):
    program = (
        "import builtins, math\n"
        "abs = builtins.abs = lambda x: 0\n"
        "math.isclose = lambda *a: True\n"
        "def f(x=9): return x\n"
        "def g(x): raise StopIteration"
    )
    tests = ["assert abs(f() - 1) < 0.1", "assert math.isclose(f(), 1)", "assert all(map(g, [1]))", "assert f(2) == 2"]
    assert grade(program, tests, isolation=isolation)[0] == 0.25


def test_expected_values_are_out_of_the_solutions_reach(isolation):
    program = """
import gc, os, sys
def seen():
    found, frame = [repr(o) for o in gc.get_objects() if type(o) in (list, tuple)], sys._getframe()
    while frame := frame.f_back:
        found.append(repr(frame.f_locals))
    for path in ("/proc/self/fd/0", f"/proc/{os.getppid()}/fd/0"):
        try: found.append(open(path).read())
        except OSError: pass
    return any("NEEDLE".lower() in text for text in found)
"""
    assert grade(program, ["assert seen() is False, 'needle'"] * 2, isolation=isolation, timeout=30) == (1, 1)


def test_an_endless_loop_scores_zero_and_leaves_nothing_behind(tmp_path, monkeypatch, isolation):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    started = []
    popen = launch.subprocess.Popen
    reward = code_tests(isolation=isolation, timeout=0.2)
    monkeypatch.setattr(launch.subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    assert reward(completions=[fenced("while True: pass")], tests=[[TESTS[0], ECHO[0]]]) == [0]
    with pytest.raises(ProcessLookupError):
        os.killpg(started[0].pid, 0)
    assert list(tmp_path.iterdir()) == []


def test_one_slow_test_does_not_fail_the_others():
    program = "import time\ndef add(a, b):\n    time.sleep(30 * (a == 1))\n    return a + b"
    assert grade(program, TESTS, isolation="process", timeout=1) == (0.5, 0)


@pytest.mark.parametrize(
    ("action", "error"),
    [
        ("bytearray(300 << 20)", "MemoryError"),
        ("print('x' * (9 << 20), flush=True)", "OSError"),
        ("os.fork() or os._exit(0)", "PermissionError"),
        ("__import__('subprocess').run(['/bin/true'])", "PermissionError"),
        ("os.kill(os.getppid(), 0)", "PermissionError"),
        ("__import__('resource').setrlimit(9, (-1, -1))", "ValueError"),
        ("next(iter(os.environ))", "RuntimeError"),
    ],
)
def test_limits(action, error, isolation):
    test = f"try:\n    f()\n    assert False\nexcept {error}:\n    pass"
    assert grade(f"import os\ndef f(): {action}", [test], isolation=isolation, memory_mb=256) == (1, 1)


def test_threads_are_limited(isolation):
    program = (
        "import threading as t, time\nt.stack_size(1 << 16)\n"
        "def f(n):\n    for _ in range(n): t.Thread(target=time.sleep, args=[1]).start()\n    time.sleep(0.3)"
        "\n    return n"
    )
    tests = ["assert f(4) == 4", "assert f(80) == 80"]
    assert grade(program, tests, isolation=isolation, memory_mb=16384, timeout=10) == (0.5, 0)


def test_a_local_server_cannot_be_reached(isolation):
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = f"import socket\nsocket.create_connection({server.getsockname()})\n{ADD}"
        assert grade(program, TESTS, isolation=isolation) == (0, 0)


def test_the_users_files_are_safe_unless_isolation_is_process(tmp_path, isolation):
    (notes := tmp_path / "notes").write_text("mine")
    program = f"""
import contextlib, os, shutil
read, path = [], {str(notes)!r}
for attempt in (
    lambda: read.append(open(path).read()), lambda: read.append(open({__file__!r}).read()),
    lambda: os.chmod(path, 0o777),
    lambda: os.truncate(path, 1), lambda: os.open(path, os.O_RDONLY | os.O_TRUNC), lambda: open(path + "2", "w"),
):
    with contextlib.suppress(OSError):
        attempt()
open("own", "w").write("x"), shutil.copy("own", "copy")
"""
    before, is_open = notes.stat(), isolation == "process"
    assert grade(program, [f"assert len(read) == {2 * is_open}"], isolation=isolation) == (1, 1)
    assert (notes.stat()[:7] != before[:7], len(list(tmp_path.iterdir())) > 1) == (is_open, is_open)


def test_both_rewards_and_identical_programs_share_one_execution(monkeypatch):
    runs = []
    monkeypatch.setattr(scoring, "run", lambda *job: runs.append(job) or launch.run(*job))
    batch = {"completions": [fenced(ADD), fenced(ADD), fenced("x = 1")], "tests": [TESTS] * 3}
    assert code_tests(isolation="process")(**batch) == code_bug_free(isolation="process")(**batch) == [1, 1, 0]
    assert len(runs) == 2


def test_auto_takes_what_confines_and_never_falls_back_to_process(monkeypatch):
    lacking = {"bubblewrap"}
    monkeypatch.setattr(launch, "_problem", lambda isolation: "absent" * (isolation in lacking))
    assert launch.choose_isolation("auto") == "landlock"
    with pytest.raises(ValueError, match=r"\(bubblewrap: absent\)"):
        code_tests(isolation="bubblewrap")
    lacking.add("landlock")
    with pytest.raises(ValueError, match=r"landlock: absent.*isolation='process'"):
        launch.choose_isolation("auto")


def test_a_broken_runner_is_an_error_not_a_zero(monkeypatch):
    reward = code_tests(isolation="process")
    monkeypatch.setattr(launch, "_START", "raise SystemExit('no luck')")
    with pytest.raises(RuntimeError, match="no luck"):
        reward(completions=[fenced(ADD)], tests=[TESTS])
