"""Give each warning once, and keep it in the run's folder for the report."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..credentials import masked
from .files import WARNINGS_FILE, write_record

logger = logging.getLogger(__name__)


class WarningLog:
    """The file mirrors the state that checkpoints hold, so a resumed run keeps the warnings up to its checkpoint."""

    def __init__(self, folder: str | Path, is_main_process: bool) -> None:
        self._path, self._is_main_process = Path(folder) / WARNINGS_FILE, is_main_process
        self.step = 0
        self._given: set[str] = set()
        self._steps: dict[str, int] = {}
        self._early: dict[str, int] | None = None  # Those from before `train`. Until then, the folder is left alone.

    def warn(self, message: str) -> None:
        message = masked(message)
        if not self._is_main_process:
            return
        if message not in self._given:
            self._given.add(message)
            logger.warning(message)
        if message not in self._steps:
            self._steps[message] = self.step
            self._write()

    def state_dict(self) -> dict[str, Any]:
        return {"warnings": [{"step": step, "message": message} for message, step in self._steps.items()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._early = self._steps if self._early is None else self._early
        self._steps = self._early | {each["message"]: each["step"] for each in state.get("warnings", [])}
        self._write()

    def _write(self) -> None:
        if self._early is not None and self._is_main_process:
            write_record(self._path, self.state_dict())
