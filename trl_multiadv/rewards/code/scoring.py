"""The two code rewards, which share one execution."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, Any, Literal

from pydantic import Field

from ...validation import Seconds, Text, Whole, checked
from ..base import Reward, make_reward
from ..columns import Column, WarnOnce
from ..text import text_of
from ..values import Scores
from .grading import Outcome, idle_verdicts, needs_work, outcome
from .launch import Limits, choose_isolation, run
from .layouts import COMPANIONS, long_integers, read_problem
from .problem import Problem
from .program import program_of

Megabytes = Annotated[Whole, Field(ge=64)]
Isolation = Literal["auto", "bubblewrap", "landlock", "process"]


@checked
def code_tests(
    tests_column: Text = "tests", *, timeout: Seconds = 3.0, memory_mb: Megabytes = 1024, isolation: Isolation = "auto"
) -> Reward:
    """The share of a row's tests that the completion's fenced Python block passes.

    A row with no tests, or whose tests a program that does nothing passes, gives `None`.

    Args:
        tests_column: Assert statements, `{"input", "output"}` cases, a pytest or unittest file, or tests as HumanEval,
            MBPP, APPS, CodeContests, LiveCodeBench or KodCode lays them out.
        timeout: Seconds for each test. After a program's third timeout, its remaining tests count as failed.
        memory_mb: The program's address space, in MiB.
        isolation: `"auto"` takes `"bubblewrap"` or else `"landlock"`. With `"process"`, programs can reach your files.
    """
    return _reward("code_tests", "passed", tests_column, timeout, memory_mb, isolation)


@checked
def code_bug_free(
    tests_column: Text = "tests", *, timeout: Seconds = 3.0, memory_mb: Megabytes = 1024, isolation: Isolation = "auto"
) -> Reward:
    """1 where the code compiles and runs every test without an error or a timeout, rightly or not; else 0.

    It shares one execution with a `code_tests` that has the same options.
    """
    return _reward("code_bug_free", "bug_free", tests_column, timeout, memory_mb, isolation)


def _reward(name: str, field: str, column: str, timeout: float, memory_mb: int, isolation: str) -> Reward:
    limits = Limits(timeout, memory_mb << 20, choose_isolation(isolation))
    return Reward(replace(_execution(column, limits).spec, name=name, pick=partial(_pick, field)))


def _pick(field: str, outcomes: Any, batch: object) -> Scores:
    return [None if outcome is None else float(getattr(outcome, field)) for outcome in outcomes]


@cache
def _execution(column: str, limits: Limits) -> Reward:
    return make_reward("code_tests", partial(_execute, Column("code_tests", column), limits, {}, WarnOnce()), [column])


def _execute(
    column: Column, limits: Limits, idle: dict[int, bytes], warn: WarnOnce, /, completions: Sequence[Any], **batch: Any
) -> list[Outcome | None]:
    """`idle` remembers rows by their hash, since their tests may be megabytes."""
    with long_integers():
        problems = list(_problems(column, batch))
    new = list(dict.fromkeys(problem for problem in problems if problem and hash(problem) not in idle))
    with _pool() as pool:
        idle.update(zip(map(hash, new), pool.map(partial(idle_verdicts, limits=limits), new), strict=True))
    for index, problem in enumerate(problems):
        if problem and problem.cases and not needs_work(idle[hash(problem)]):
            problems[index] = None
            with long_integers():
                tests = f"{str(batch[column.name][index])[:80]!r} in column {column.name!r}"
            warn(f"code_tests cannot use {tests}: a program that does nothing fails none of these tests")
    jobs = [
        (program_of(text_of(completion), problem), problem) if problem and problem.cases else None
        for completion, problem in zip(completions, problems, strict=True)
    ]
    distinct = list(dict.fromkeys(filter(None, jobs)))
    with _pool() as pool:
        verdicts = dict(zip(distinct, pool.map(lambda job: run(job[0], job[1], limits), distinct), strict=True))
    return [outcome(verdicts[job], idle[hash(job[1])]) if job else None for job in jobs]


def _pool() -> ThreadPoolExecutor:
    # Time limits are on the clock, so the ranks of one machine must not each claim all its cores.
    workers = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return ThreadPoolExecutor(min(max(workers, 1), 32))


def _problems(column: Column, batch: Mapping[str, Any]) -> Iterator[Problem | None]:
    cells = batch[column.name]
    companions = {
        key: values
        for name, values in batch.items()
        if (key := re.sub(r"[\s-]", "_", name.strip().lower())) in COMPANIONS
        if isinstance(values, list | tuple) and len(values) == len(cells)
    }
    previous, problem = None, None
    for index, cell in enumerate(cells):
        row = {key: values[index] for key, values in companions.items()}
        if (written := repr((cell, row))) != previous:  # A group's completions share a row, which may be megabytes.
            previous, problem = written, column.read_cell(cell, partial(read_problem, row))
        yield problem
