"""The process that runs the program. `run_script` and `serve_module` return its exit status."""

import __future__

import builtins
import contextlib
import sys
import textwrap
import threading
from functools import partial
from importlib import import_module
from types import CodeType, ModuleType

from .bridge import Bridge
from .job import Job

# Where two of these have a name, the first wins: `Counter` is not typing's.
_OPEN_MODULES = ("collections", "itertools", "functools", "heapq", "bisect", "math", "string", "operator", "typing")
USUAL_MODULES = (*_OPEN_MODULES, "copy", "random", "re", "sys", "io", "json", "time", "datetime")
_USUAL_RECURSION_LIMIT = 50_000


def run_script(job: Job) -> int:
    status = 0
    try:
        _load(job, "__main__")
    except SystemExit as stop:
        status = 0 if stop.code in (None, 0) else 1
    # Programs often recurse in a thread with a large stack, or print from `atexit`, and `os._exit` waits for neither.
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    import_module("atexit")._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__):
        with contextlib.suppress(ValueError, AttributeError):  # It may be closed, or replaced.
            if stream:
                stream.flush()
    return status


def serve_module(job: Job, descriptor: int) -> int:
    bridge = Bridge(descriptor, in_test=False)
    module = _load(job, "solution")
    bridge.announce((vars(module).__getitem__, partial(_entry_point, module)))
    bridge.serve()
    return 0


def _entry_point(module: ModuleType, name: str) -> object:
    is_method = hasattr(getattr(module, "Solution", None), name)
    return getattr(module.Solution() if is_method else module, name)


def _load(job: Job, name: str) -> ModuleType:
    if job.usual_imports:
        _provide_usual_imports()
    module = sys.modules[name] = ModuleType(name)
    exec(job.given, vars(module))
    exec(_compile(job), vars(module))
    return module


def _compile(job: Job) -> CodeType:
    # LeetCode's starter code is annotated with classes, such as ListNode, that it defines only in a comment.
    flags = __future__.annotations.compiler_flag if job.usual_imports else 0
    try:
        return compile(job.program, "<solution>", "exec", flags)
    except SyntaxError:
        if not job.header:
            raise
    # A function's body does not compile alone: it is indented, or it returns.
    body = job.program.lstrip("\r\n")
    body = body if body[:1].isspace() else textwrap.indent(body, "    ")
    return compile(f"{job.header}\n{body}", "<solution>", "exec")


def _provide_usual_imports() -> None:
    """As built-ins, so that `pow` stays Python's, and `math.gcd` does not pass for a solution's `gcd`."""
    provided = vars(builtins)
    for name in USUAL_MODULES:
        provided.setdefault(name, import_module(name))
    for module in map(import_module, _OPEN_MODULES):
        for name in getattr(module, "__all__", dir(module)):
            provided.setdefault(name, getattr(module, name))
    provided.setdefault("deepcopy", import_module("copy").deepcopy)
    sys.setrecursionlimit(_USUAL_RECURSION_LIMIT)
