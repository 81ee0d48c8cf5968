"""Let pytest run one test of a module that exists only in memory, since a solution could read a file."""

import os
from collections.abc import Generator
from pathlib import Path
from types import ModuleType

import pytest

from .verdicts import ERROR, FAILED, PASSED, SKIPPED

_HERE = Path(__file__)
# The scratch folder is the solution's to write in, so no configuration, conftest or plugin may be read from anywhere.
_OPTIONS = (
    *("-c", os.devnull, f"--rootdir={_HERE.parent}", f"--confcutdir={_HERE.parent}", "--noconftest"),
    *("--assert=plain", "--capture=no", "--tb=no", "--exitfirst", "--quiet"),
    *(f"-pno:{name}" for name in ("cacheprovider", "faulthandler", "doctest", "junitxml", "pastebin", "stepwise")),
)


def run_test(module: ModuleType, test: str) -> int:
    """One verdict for a test and all its parameters."""
    verdicts = set()

    class InMemory(pytest.Module):
        def _getobj(self) -> ModuleType:
            return module

    class Plugin:
        @pytest.hookimpl(tryfirst=True)
        def pytest_collect_directory(self, path: Path, parent: pytest.Collector) -> pytest.Dir:
            """As a package, it would be imported with the packages above it, which Landlock hides."""
            return pytest.Dir.from_parent(parent, path=path)

        def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> pytest.Module:
            return InMemory.from_parent(parent, path=module_path)

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_makereport(
            self, call: pytest.CallInfo[None]
        ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
            report = yield
            if report.skipped or hasattr(report, "wasxfail"):
                verdicts.add(SKIPPED)
            elif report.failed:
                error = call.excinfo.value if call.excinfo else None
                wrong = isinstance(error, AssertionError | pytest.fail.Exception) and "remote" not in vars(error)
                verdicts.add(FAILED if wrong else ERROR)
            elif report.when == "call":
                verdicts.add(PASSED)
            return report

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    status = pytest.main([*_OPTIONS, f"{_HERE}::{test}"], plugins=[Plugin()])
    possible = (ERROR, FAILED, PASSED, SKIPPED) if status == pytest.ExitCode.OK else (ERROR, FAILED)
    return next((verdict for verdict in possible if verdict in verdicts), ERROR)
