"""Turn a program's verdicts into scores, given what a program that does no work gets on the same tests."""

from typing import NamedTuple

from .launch import Limits, run
from .problem import Problem
from .sandbox.verdicts import ERROR, FAILED, PASSED, PASSED_WITH_ERROR, SKIPPED

# It has every name that a test asks for: a class if the name looks like one, else a function.
_IDLE = """
def _answer(*args, **kwargs):
    return {result}

class _Idle:
    __init__ = lambda *args, **kwargs: None
    __getattr__ = lambda self, name: _answer
    __bool__ = lambda self: False

def __getattr__(name):
    return _Idle if name[0].isupper() and "_" not in name else _answer
"""
# A test that raises on one result, as `len(None)` does, has not reached its check, and is given the next.
_IDLE_RESULTS = ("None", "[]", "float('nan')")


class Outcome(NamedTuple):
    passed: float
    bug_free: bool


def idle_verdicts(problem: Problem, limits: Limits) -> bytes:
    """Each test's verdict on a program that prints nothing, and whose functions return nothing."""
    verdicts = bytearray([ERROR] * len(problem.cases))
    for result in _IDLE_RESULTS:
        if undecided := [index for index, verdict in enumerate(verdicts) if verdict == ERROR]:
            rest = problem._replace(cases=tuple(problem.cases[index] for index in undecided))
            found = run(_IDLE.format(result=result), rest, limits, may_be_constant=True)
            for index, verdict in zip(undecided, found, strict=True):
                verdicts[index] = verdict
    return bytes(verdicts)


def needs_work(idle: bytes) -> bool:
    return not set(idle) <= {PASSED, SKIPPED}


def outcome(verdicts: bytes, idle: bytes) -> Outcome:
    """The tests that doing nothing passes count only beside one that takes work.

    A test is left out only if it is skipped for both programs, so that a program gains nothing by causing a skip.
    """
    counted = [pair for pair in zip(verdicts, idle, strict=True) if pair != (SKIPPED, SKIPPED)]
    passed = [unearned for verdict, unearned in counted if verdict in (PASSED, PASSED_WITH_ERROR)]
    share = len(passed) / len(counted) if any(unearned != PASSED for unearned in passed) else 0.0
    return Outcome(share, all(verdict in (PASSED, FAILED) for verdict, _ in counted))
