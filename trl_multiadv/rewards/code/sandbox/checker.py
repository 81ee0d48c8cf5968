"""The process that holds a test's secret. Each check returns the verdict, and any other exception is an error."""

import ast
import builtins
import contextlib
import os
import re
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from .bridge import Bridge, answers
from .confine import OUTPUT_BYTES
from .job import CANDIDATE, REAL_MODULES, TEST_MODULES, Kind, Runner
from .matching import same_output, same_value
from .verdicts import ERROR, EXITED_WITH_ERROR, FAILED, PASSED, PASSED_WITH_ERROR, THREAD_RAISED


def check_output(descriptor: int, expected: str, real: bool, runner: Runner, status: int) -> int:
    output = os.pread(descriptor, OUTPUT_BYTES, 0).decode(errors="replace")
    answers.add(hash(tuple(output.split())))
    right = same_output(output, expected, real, runner)
    if status == 0:
        return PASSED if right else FAILED
    # CodeContests looks at the output alone, and LiveCodeBench catches `SystemExit`.
    overlooked = (
        status == THREAD_RAISED or runner == "CodeContests" or (runner, status) == ("LiveCodeBench", EXITED_WITH_ERROR)
    )
    return PASSED_WITH_ERROR if right and overlooked else ERROR


def check_call(descriptor: int, name: str, arguments: list[object], accepted: list[object], number_keys: bool) -> int:
    _, entry_point = Bridge(descriptor, in_test=True).announced()
    result = entry_point(name)(*(map(_with_number_keys, arguments) if number_keys else arguments))
    return PASSED if any(same_value(result, expected) for expected in accepted) else FAILED


def check_script(descriptor: int, sources: list[str], module: str) -> int:
    try:
        _run(descriptor, sources, module, TEST_MODULES[0])
    except AssertionError as error:
        return ERROR if "remote" in vars(error) else FAILED
    return PASSED


def check_with_pytest(descriptor: int, sources: list[str], module: str, test: str) -> int:
    from .with_pytest import run_test  # The supervisor imports pytest only for rows that need it.

    return run_test(_run(descriptor, sources, module, TEST_MODULES[1]), test)


CHECKS: dict[Kind, Callable[..., int]] = {
    "output": check_output,
    "call": check_call,
    "script": check_script,
    "pytest": check_with_pytest,
}


def _run(descriptor: int, sources: list[str], module: str, title: str) -> ModuleType:
    """Run `sources` as the module `title`, in which importing `module` gives the solution."""
    look_up, entry_point = Bridge(descriptor, in_test=True).announced()

    def attribute(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return look_up(name)

    # `from solution import *` brings nothing: the names that the test uses are fetched below, with more care.
    solution = sys.modules[module] = ModuleType(module)
    vars(solution).update(__getattr__=attribute, __all__=[])
    tests = sys.modules[title] = ModuleType(title)
    scope = vars(tests)
    trees = [ast.parse(source) for source in sources]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    # Built-ins and standard modules are always the real ones: a solution must not supply `abs` or `math.isclose`.
    for name in sorted(names - vars(builtins).keys()):
        if name in owners and name in REAL_MODULES:
            with contextlib.suppress(ImportError):
                scope[name] = import_module(REAL_MODULES[name])
        else:
            with contextlib.suppress(AttributeError):
                scope[name] = attribute(name)
    scope[CANDIDATE] = entry_point
    for tree in trees:
        exec(compile(tree, "<test>", "exec"), scope)
    return tests


def _with_number_keys(argument: object) -> object:
    """APPS stores `{1: 2}` as JSON, whose keys are text."""
    if isinstance(argument, dict) and all(re.fullmatch(r"0|-?[1-9][0-9]*", key) for key in argument):
        return {int(key): value for key, value in argument.items()}
    return argument
