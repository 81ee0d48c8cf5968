"""Read what a run's folder holds, whether the run has finished or not, and whether a recipe made it or not."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import reward_log, warning_log
from ...credentials import without_credentials
from ..records import COMPARISON_FILE, RESULTS_FILE, RUN_FILE, read_record
from .training_log import TrainingLog, read_training_log

Json = dict[str, Any]
_STATE_FILE = "trainer_state.json"


@dataclass
class Run:
    folder: Path
    record: Json
    """run.json. This and the next two are empty where the file is missing."""
    results: Json
    state: Json
    """The Trainer's latest state."""
    warnings: list[Json] | None
    log: TrainingLog

    @property
    def settings(self) -> Json:
        return without_credentials(self.results.get("settings") or self.record.get("settings") or {})

    @property
    def history(self) -> list[Json]:
        return self.state.get("log_history") or []

    @property
    def steps(self) -> int:
        return self.results.get("steps") or max(self.log.last.get("step", 0), self.state.get("global_step", 0))

    @property
    def targets(self) -> dict[str, Json]:
        return self.results.get("targets") or self.record.get("targets") or self.log.last.get("targets") or {}

    @property
    def names(self) -> list[str]:
        logged = [
            key for entry in self.history for key in entry if key.startswith("rewards/") and key.endswith("/mean")
        ]
        names = [
            *self.held_out("after")["rewards"],
            *self.held_out("before")["rewards"],
            *(curve.reward for curve in self.log.parts if curve.reward),
            *(key.removeprefix("rewards/").removesuffix("/mean") for key in logged),
        ]
        return list(dict.fromkeys(names))

    @property
    def tasks(self) -> list[str]:
        """Those with held-out figures."""
        return list((self.results or self.record.get("before") or {}).get("by_task", {}))

    def held_out(self, when: str, decoding: str = "sampled", task: str | None = None) -> Json:
        """The `rewards` and the `length`, each of which may be empty."""
        scores = self.results or self.record.get(when) or {}
        if task is not None and scores:
            scores = scores["by_task"][task]
        if not self.results:
            return scores.get(decoding) or {"rewards": {}, "length": {}}
        rewards = (scores if decoding == "sampled" else scores["greedy"])[when]
        return {"rewards": rewards, "length": scores["lengths"][decoding][when]}


def read_run(folder: Path) -> Run:
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Give the output_dir of a run.")
    if (folder / COMPARISON_FILE).is_file():
        raise ValueError(f"{folder} is a comparison. Give one of its runs, in ESTIMATOR/seed-N.")
    record = read_record(folder / RUN_FILE, "settings")
    results = read_record(folder / RESULTS_FILE, "before", "after", "gain", "greedy", "lengths")
    state = _latest_state(folder)
    if not (record or results or state or (folder / reward_log.FILE_NAME).is_file()):
        raise ValueError(f"{folder} has no {RUN_FILE}, {reward_log.FILE_NAME} or {_STATE_FILE}, so it holds no run.")
    warnings = read_record(folder / warning_log.FILE_NAME, "warnings")
    kept = warnings["warnings"] if warnings else None
    return Run(folder, record or {}, results or {}, state, kept, read_training_log(folder))


def _latest_state(folder: Path) -> Json:
    numbered = [path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]
    for place in [folder, *sorted(numbered, key=lambda path: -int(path.name.removeprefix("checkpoint-")))]:
        try:
            return json.loads((place / _STATE_FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            continue  # A run that is still going may be saving this one, or deleting it.
    return {}
