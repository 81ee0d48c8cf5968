"""Run one program's tests, each in a fresh process, and write one verdict a test to standard output.

Standard input is a file: the job, then each test's input and secret. The supervisor never reads a secret, so a solution
forked from it inherits no answer. A second child, the checker, reads it, and its exit status is the verdict.
"""

import json
import mmap
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from importlib import import_module

from . import checker, solution
from .bridge import answers
from .confine import confine, gain_no_privileges, hide_from_children
from .job import Job, Kind
from .landlock import restrict_files
from .verdicts import CONSTANT, ERROR, FAILED, PASSED, PASSED_WITH_ERROR, READY, SKIPPED, TIMEOUT

_MOST_TIMEOUTS = 3
_MOST_THREADS = 64
_MOST_CORES = 4


def main(job_size: int) -> None:
    hide_from_children()
    os.environ.clear()
    sys.argv[:] = ["solution.py"]
    # numpy starts a thread for each core that it sees, which would exhaust the limits on a large machine.
    cores = sorted(os.sched_getaffinity(0), key=lambda _: os.urandom(2))
    os.sched_setaffinity(0, cores[:_MOST_CORES])
    job = Job(*json.loads(os.pread(0, job_size, 0)))
    if job.readable:
        gain_no_privileges()
        restrict_files(job.readable)
    _check_confinement(job)
    # Imported here, they cost their time once, and none of a test's.
    for module in solution.USUAL_MODULES if job.usual_imports else ():
        import_module(module)
    if any(kind == "pytest" for kind, _, _ in job.tests):
        import_module(".with_pytest", __package__)
    os.write(1, bytes([READY]))
    offset, timeouts, answered = job_size, 0, []
    for kind, stdin_size, size in job.tests:
        verdict, answer = _run_test(job, kind, os.pread(0, stdin_size, offset), offset + stdin_size, size)
        answered += [(verdict, answer)] * (verdict in (PASSED, PASSED_WITH_ERROR, FAILED))
        os.write(1, bytes([verdict]))
        offset, timeouts = offset + stdin_size + size, timeouts + (verdict == TIMEOUT)
        if timeouts == _MOST_TIMEOUTS:
            break
    if len({answer for _, answer in answered}) == 1 and any(verdict == FAILED for verdict, _ in answered):
        os.write(1, bytes([CONSTANT]))
    os._exit(0)


def _check_confinement(job: Job) -> None:
    """A kernel that refuses the restrictions must stop the run, not fail every test."""
    if (child := os.fork()) == 0:
        confine(job.seconds, job.memory, bool(job.readable))
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        os._exit(1)


def _run_test(job: Job, kind: Kind, stdin: bytes, offset: int, size: int) -> tuple[int, bytes]:
    """The verdict, and a hash of the answer. That is random unless the program gave just one."""
    source, output = os.memfd_create("stdin"), os.memfd_create("stdout")
    os.pwrite(source, stdin, 0)

    def check(**ending: object) -> int:
        verdict = checker.CHECKS[kind](3, **ending, **json.loads(os.pread(0, size, offset)))
        shared.write(answers.pop().to_bytes(8, signed=True) if len(answers) == 1 else os.urandom(8))
        return verdict

    if kind != "output":
        near, far = (end.detach() for end in socket.socketpair())
        program = _Child(job, lambda: solution.serve_module(job, 3), source, output, far)
        shared = mmap.mmap(-1, 8)  # Only now, so that the program does not have it.
        judge = _Child(job, check, 0, None, near)
        os.close(near)
        os.close(far)
        verdict = judge.wait(program)
        program.end()
    else:
        program = _Child(job, lambda: solution.run_script(job), source, output, None)
        verdict, shared = None, mmap.mmap(-1, 8)
        if (status := program.wait(program)) is not None:
            judge = _Child(job, lambda: check(runner=job.runner, status=status), 0, None, output)
            verdict = judge.wait(judge)
    os.close(source)
    os.close(output)
    with shared:
        known = verdict in (PASSED, PASSED_WITH_ERROR, FAILED, SKIPPED)
        return TIMEOUT if verdict is None else verdict if known else ERROR, shared.read()


class _Child:
    """A confined process whose only open files are `stdin`, `stdout` and `extra`, which becomes descriptor 3."""

    def __init__(self, job: Job, role: Callable[[], int], stdin: int, stdout: int | None, extra: int | None) -> None:
        self._deadline = time.monotonic() + job.seconds
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
        self.pid = os.fork()
        if self.pid:
            return
        status = ERROR
        try:
            nowhere = os.open(os.devnull, os.O_RDWR)
            for target, descriptor in enumerate((stdin, stdout, None, extra)):
                os.dup2(nowhere if descriptor is None else descriptor, target)
            os.closerange(4, 1024)
            sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
            confine(job.seconds, job.memory, bool(job.readable))
            status = role()
        finally:
            os._exit(status)

    def wait(self, watched: "_Child") -> int | None:
        """The exit status; `None` if time ran out, or `watched` started too many threads."""
        while time.monotonic() < self._deadline:
            if os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return self.end()
            if watched.threads() > _MOST_THREADS:
                break
            signal.sigtimedwait({signal.SIGCHLD}, 0.02)
        self.end()
        return None

    def threads(self) -> int:
        try:
            return os.stat(f"/proc/{self.pid}/task").st_nlink - 2
        except OSError:
            return 0

    def end(self) -> int:
        os.kill(self.pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
