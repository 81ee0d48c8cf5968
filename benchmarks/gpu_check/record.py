"""The file that a user sends us. It is written after each part, so that a failure or an interrupt loses nothing."""

import json
import os
import platform
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.timing.workers import Failed

ROOT = Path(__file__).resolve().parents[2]
LONGEST_FAILURE = 4000  # Characters, from the end, where the cause is.


class Results:
    def __init__(self, path: Path, seconds: float, parts: list[str]) -> None:
        self._path, self._budget, self._began = path, seconds, time.monotonic()
        self._parts: dict[str, dict[str, Any]] = {name: {"status": "not run", "failures": []} for name in parts}
        self.content: dict[str, Any] = {"format_version": 1, "scope": "", "budget_seconds": seconds}
        path.parent.mkdir(parents=True, exist_ok=True)
        self._write()

    def run(self, name: str, part: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        """Record and return what `part(deadline=...)` finds. Its key `failures`, if any, lists what is wrong.

        Its key `skipped`, if any, says why it cannot run here, which fails nothing.
        """
        began = time.monotonic()
        left = self._began + self._budget - began
        if left <= 0:
            self._parts[name]["failures"] = ["The time budget was spent."]
            self._write()
            return {}
        try:
            result = part(deadline=began + min(left, self._budget / 3))
        except Exception as problem:
            result = {"failures": [str(problem) if isinstance(problem, Failed) else traceback.format_exc()]}
        failures = [anonymous(text)[-LONGEST_FAILURE:].strip() for text in result.pop("failures", [])]
        status, seconds = "failed" if failures else "passed", round(time.monotonic() - began, 1)
        self._parts[name] = {"status": status, "seconds": seconds, "failures": failures, "result": result}
        if reason := result.pop("skipped", None):
            self._parts[name].update(status="skipped", reason=anonymous(reason)[-LONGEST_FAILURE:].strip())
        self._write()
        return result

    def summary(self) -> str:
        lines = []
        for name, part in self._parts.items():
            lines.append(f"{name}: {part['status']}")
            lines += [f"    {failure.splitlines()[-1]}" for failure in part["failures"]]
            lines += [f"    {part['reason'].splitlines()[-1]}"] if "reason" in part else []
        verdict = f"{'Passed' if self.content['passed'] else 'Failed'} in {self.content['seconds']:.0f} s."
        return "\n".join([*lines, self.content["scope"], f"{verdict} The file to send is {self._path}"])

    def _write(self) -> None:
        passed = all(part["status"] in ("passed", "skipped") for part in self._parts.values())
        self.content.update(passed=passed, seconds=round(time.monotonic() - self._began, 1), parts=self._parts)
        self._path.write_text(json.dumps(self.content, indent=2))


def anonymous(text: str) -> str:
    """An error's text without the user's folders, name or host. Our files and the libraries' keep their own names."""
    folders = {sys.prefix: "", sys.base_prefix: "", str(ROOT): "", str(Path.home()): "/", tempfile.gettempdir(): "/"}
    for folder in sorted(folders, key=len, reverse=True):  # By name first, since these may have spaces.
        if len(folder) > 1:
            text = re.sub(rf"(?<![\w./]){re.escape(folder)}/", folders[folder], text)
    text = re.sub(r"[^\s'\"]*(?:site|dist)-packages/", "", text)
    text = re.sub(r"(['\"])/.*?\1", r"\1<path>\1", text)
    text = re.sub(r"(?<![\w.)\]])(?:\.\.|~)?/[^\s'\",]+", "<path>", text)
    for name in filter(None, (os.environ.get("USER"), Path.home().name, platform.node())):
        text = re.sub(rf"\b{re.escape(name)}\b", "<name>", text)
    return text
