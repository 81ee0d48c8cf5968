"""What the trainer tells the supervisor. A solution can read all of it, so it holds no expected value."""

import sys
from typing import Literal, NamedTuple

Kind = Literal["output", "call", "script", "pytest"]
Runner = Literal["plain", "CodeContests", "LiveCodeBench"]

# What a test's module is called as a script and under pytest, and its function that finds an entry point.
TEST_MODULES = ("__main__", "test_solution")
CANDIDATE = "__candidate__"
# What a test gets when it uses one of these without importing it.
REAL_MODULES = {name: name for name in (*sys.stdlib_module_names, "pytest", "numpy")} | {"np": "numpy"}


class Job(NamedTuple):
    program: str
    given: str
    header: str
    usual_imports: bool
    runner: Runner
    tests: list[tuple[Kind, int, int]]  # With the sizes of its standard input and of its secret.
    seconds: float
    memory: int
    readable: list[str]  # If any, Landlock hides all other files.
