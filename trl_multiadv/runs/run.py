"""Read what a run's folder holds, whether the run has finished or not, and whether a recipe made it or not."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..credentials import without_credentials
from . import reward_log
from .files import (
    COMPARISON_FILE,
    RESULTS_FILE,
    RUN_FILE,
    TRAINER_STATE_FILE,
    WARNINGS_FILE,
    Json,
    latest_trainer_state,
    read_record,
)
from .own_options import for_sharing
from .training_log import Curve, TrainingLog, read_training_log

_METRICS = {"mean": "rewards/{}/mean", "weight": "rewards/{}/weight", "size": "rewards/{}/share"}
_METRICS |= {"length": "completions/mean_length", "varies": "rewards/{}/constant"}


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
        return for_sharing(without_credentials(self.results.get("settings") or self.record.get("settings") or {}))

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

    @property
    def counts_tokens(self) -> bool:
        """Whether a reward is the length itself, which then need not be shown twice."""
        after = self.held_out("after")
        return any(figure["mean"] == after["length"]["mean"] for figure in after["rewards"].values())

    def bounds(self, reward: str) -> list[float]:
        return [each for key in ("at_least", "at_most") if (each := self.targets.get(reward, {}).get(key)) is not None]

    def curve(self, curve: Curve) -> np.ndarray:
        """Three rows: steps, sums and counts. The reward log has every step; the Trainer's figures serve without it."""
        # Dynamic sampling logs only the groups that it keeps, and their means are not the model's.
        sampled = any("dynamic_sampling/rounds" in each for each in self.history)
        filtered = sampled and curve.figure in ("mean", "length")
        return np.hstack(self.log.parts[curve]) if curve in self.log.parts and not filtered else self.logged(curve)

    def logged(self, curve: Curve, prefix: str = "") -> np.ndarray:
        key = prefix + _METRICS[curve.figure].format(curve.reward)
        if curve.task is not None:
            key = f"tasks/{curve.task}/{curve.reward or 'completions/mean_length'}"
        rows = [(each["step"], each[key], 1) for each in self.history if each.get(key) is not None]
        table = np.array(rows, dtype=float).reshape(-1, 3)
        table[:, 1] = 1 - table[:, 1] if curve.figure == "varies" else table[:, 1]
        return table[np.isfinite(table[:, 1])].T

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
    state = latest_trainer_state(folder)
    if not (record or results or state or (folder / reward_log.FILE_NAME).is_file()):
        raise ValueError(
            f"{folder} has no {RUN_FILE}, {reward_log.FILE_NAME} or {TRAINER_STATE_FILE}, so it holds no run."
        )
    warnings = read_record(folder / WARNINGS_FILE, "warnings")
    kept = warnings["warnings"] if warnings else None
    return Run(folder, record or {}, results or {}, state, kept, read_training_log(folder))
