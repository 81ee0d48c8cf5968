"""Run the tests marked `gpu`. The slow ones are left out: they download a model."""

import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

from .record import ROOT

GRACE = 5  # Seconds in which an interrupted pytest writes what it has.


def run_marked_tests(gpu: bool, deadline: float, root: Path = ROOT) -> dict[str, Any]:
    # Collecting the other files would take longer, and need the optional dependencies.
    files = [path for path in sorted(root.glob("tests/**/test_*.py")) if b"pytest.mark.gpu" in path.read_bytes()]
    failures = []
    with TemporaryDirectory() as folder:
        report, log = Path(folder, "report.xml"), Path(folder, "log")
        options = ["-m", "gpu and not slow", "--tb=short", "--continue-on-collection-errors", f"--junitxml={report}"]
        with log.open("w") as output:
            command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *options, *files]
            process = subprocess.Popen(command, cwd=root, stdout=output, stderr=output)
        try:
            process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            failures.append("The tests ran out of time.")
            process.send_signal(signal.SIGINT)
            time.sleep(GRACE)
        finally:
            process.kill()
            process.wait()
        cases = list(ElementTree.parse(report).iterfind(".//testcase[@name]")) if report.exists() else []
        outcomes = {}
        for case in cases:
            name = f"{case.get('classname')}::{case.get('name')}"
            problems = [*case.iter("failure"), *case.iter("error")]
            outcomes[name] = "failed" if problems else "passed" if case.find("skipped") is None else "skipped"
            failures += [f"{problem.text}\n{name} failed." for problem in problems]
        if process.returncode and not failures:
            failures.append(f"{log.read_text()}\npytest stopped with exit code {process.returncode}.")
    if gpu and "passed" not in outcomes.values():
        failures.append("No test passed, although there is a GPU.")
    return {"outcomes": outcomes, "failures": failures}
