"""Start the supervisor for one program, under bubblewrap, Landlock or neither, and read its verdicts."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .problem import Case, Problem
from .sandbox.job import Job
from .sandbox.verdicts import CONSTANT, ERROR, FAILED, PASSED, PASSED_WITH_ERROR, READY, TIMEOUT

_SANDBOX = Path(__file__).resolve().with_name("sandbox")
_SYSTEM_PATHS = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/alternatives", "/nix/store")
_SCRATCH_BYTES = 64 << 20
_START_SECONDS = 60
# The folder is imported as a package of its own, since importing all of ours would slow every start.
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); from sandbox.supervisor import main; "
    "del sys.path[0]; main(int(sys.argv[2]))"
)


class Limits(NamedTuple):
    seconds: float
    memory: int
    isolation: str


def choose_isolation(isolation: str) -> str:
    """The choice is tried out now, so that a broken runner is not read as wrong code."""
    if sys.platform != "linux":
        raise ValueError("The code rewards run only on Linux.")
    choices = ("bubblewrap", "landlock") if isolation == "auto" else (isolation,)
    if working := next((each for each in choices if not _problem(each)), None):
        return working
    problems = "; ".join(f"{each}: {_problem(each)}" for each in choices)
    if isolation == "process":
        raise ValueError(f"Code cannot be run here ({problems}).")
    raise ValueError(
        f"Generated code cannot be kept from your files here ({problems}). Install bubblewrap, use Linux 5.13 or "
        "later with Landlock, or on a disposable machine accept the risk with isolation='process'."
    )


@cache
def _problem(isolation: str) -> str:
    if isolation == "bubblewrap" and not shutil.which("bwrap"):
        return "bwrap is not installed"
    trial = Problem((Case.of("script", sources=["assert one == 1"], module="solution"),))
    try:
        verdicts = run("one = 1", trial, Limits(_START_SECONDS, 1 << 30, isolation))
    except (OSError, RuntimeError) as error:
        return str(error)
    return "" if verdicts[0] == PASSED else "a correct program failed its test"


def run(program: str, problem: Problem, limits: Limits, may_be_constant: bool = False) -> bytes:
    """One verdict for each test. One answer to tests that want several passes none of them."""
    if not program.strip():
        return bytes([ERROR] * len(problem.cases))
    with _scratch() as folder:
        verdicts, constant, _ = _supervise(program, problem, limits, folder).partition(bytes([CONSTANT]))
    if constant and not may_be_constant:
        verdicts = bytes({PASSED: FAILED, PASSED_WITH_ERROR: ERROR}.get(each, each) for each in verdicts)
    return verdicts.ljust(len(problem.cases), bytes([TIMEOUT]))


def _supervise(program: str, problem: Problem, limits: Limits, folder: str) -> bytes:
    parts = [(case.kind, case.stdin.encode(errors="replace"), case.secret.encode()) for case in problem.cases]
    tests = [(kind, len(stdin), len(secret)) for kind, stdin, secret in parts]
    setting = problem.given, problem.header, problem.usual_imports, problem.runner
    readable = _readable() if limits.isolation == "landlock" else []
    job = json.dumps(Job(program, *setting, tests, limits.seconds, limits.memory, readable)).encode()
    python = [sys.executable, "-sPB", "-X", "utf8", "-X", "int_max_str_digits=0"]
    command = [*python, "-c", _START, str(_SANDBOX.parent), str(len(job))]
    # Unlike a pipe, a socket cannot be opened again through /proc.
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as errors:
        with tempfile.TemporaryFile() as request:
            request.writelines([job, *(part for _, stdin, secret in parts for part in (stdin, secret))])
            request.flush()
            process = subprocess.Popen(
                [*(_bubblewrap() if limits.isolation == "bubblewrap" else ()), *command],
                stdin=request,
                stdout=theirs.fileno(),
                stderr=errors,
                cwd=folder,
                env={"PYTHONHASHSEED": "0", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")},
                start_new_session=True,
            )
        theirs.close()
        verdicts = b""
        try:
            ours.settimeout(_START_SECONDS + 2 * limits.seconds)
            with contextlib.suppress(TimeoutError):
                while received := ours.recv(4096):
                    verdicts += received
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if not verdicts.startswith(bytes([READY])):
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"The code runner did not start: {reason or 'it gave no reason'}")
    return verdicts[1:]


@contextlib.contextmanager
def _scratch() -> Iterator[str]:
    folder = tempfile.TemporaryDirectory(prefix="trl-multiadv-code-", ignore_cleanup_errors=True)
    try:
        yield folder.name
    finally:
        with contextlib.suppress(RecursionError):  # Folders nested a thousand deep must not end the run.
            folder.cleanup()


def _readable() -> list[str]:
    python = {sys.prefix, sys.base_prefix, str(Path(sys.executable).resolve().parent), str(_SANDBOX)}
    # A virtual environment may reach its interpreter through a linked folder.
    python.add(os.path.dirname(getattr(sys, "_base_executable", sys.executable)))
    return [*_SYSTEM_PATHS, *sorted(python - {"/"})]


def _bubblewrap() -> list[str]:
    return [
        shutil.which("bwrap") or "bwrap",
        *("--unshare-all", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL"),
        *("--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp", "--dir", "/tmp/scratch", "--chdir", "/tmp/scratch"),
        *(word for path in _readable() for word in ("--ro-bind-try", path, path)),
        *("--proc", "/proc", "--dev", "/dev", "--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
    ]
