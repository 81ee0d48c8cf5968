"""The process that runs the program. `run_script` and `serve_module` return its exit status."""

import __future__

import ast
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
from .verdicts import ERROR, EXITED_WITH_ERROR, THREAD_RAISED

# Those that LiveCodeBench opens. Where two of them have a name, the first wins: `Counter` is not typing's.
_OPEN_MODULES = (
    *("collections", "itertools", "functools", "heapq", "bisect", "math", "string", "operator", "typing"),
    *("json", "sys", "io", "statistics", "random", "copy", "datetime", "re"),
)
USUAL_MODULES = (*_OPEN_MODULES, "time")
_USUAL_RECURSION_LIMIT = 50_000


def run_script(job: Job) -> int:
    status, raised_in_threads = 0, []
    threading.excepthook = lambda raised: raised_in_threads.append(raised.exc_type is not SystemExit)
    try:
        _load(job, "__main__")
    except SystemExit as stop:
        status = 0 if stop.code in (None, 0) else EXITED_WITH_ERROR
    except Exception:
        status = ERROR
    # Programs often recurse in a thread with a large stack, or print from `atexit`, and `os._exit` waits for neither.
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    import_module("atexit")._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__):
        with contextlib.suppress(ValueError, AttributeError):  # It may be closed, or replaced.
            if stream:
                stream.flush()
    return status or (THREAD_RAISED if any(raised_in_threads) else 0)


def serve_module(job: Job, descriptor: int) -> int:
    bridge = Bridge(descriptor, in_test=False)
    module = _load(job, "solution")
    bridge.announce((partial(getattr, module), partial(_entry_point, module)))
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
        if job.runner == "LiveCodeBench":
            return compile(_as_function(job.program), "<solution>", "exec", flags)
        if not job.header:
            raise
    # A function's body does not compile alone: it is indented, or it returns.
    body = job.program.lstrip("\r\n")
    body = body if body[:1].isspace() else textwrap.indent(body, "    ")
    return compile(f"{job.header}\n{body}", "<solution>", "exec")


def _as_function(program: str) -> ast.Module:
    """LiveCodeBench runs a program as a function's body, where `return` and `nonlocal` are allowed."""
    statements = ast.parse(program).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]  # No function may import `*`.
    module = ast.parse("def __program__(): pass\n__program__()")
    vars(module.body[0])["body"] = [node for node in statements if not isinstance(node, ast.ImportFrom)]
    module.body[:0] = imports
    return module


def _provide_usual_imports() -> None:
    """As built-ins, so that `pow` stays Python's, and `math.gcd` does not pass for a solution's `gcd`."""
    provided = vars(builtins)
    for name in USUAL_MODULES:
        provided.setdefault(name, import_module(name))
    for module in map(import_module, _OPEN_MODULES):
        for name in getattr(module, "__all__", dir(module)):
            provided.setdefault(name, getattr(module, name))
    sys.setrecursionlimit(_USUAL_RECURSION_LIMIT)
