"""Read each reward's mean and share of the advantage, step by step, from run folders."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from .. import reward_log
from .records import COMPARISON_FILE, RUN_FILE, read_record


def find_runs(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """The runs under each label: an estimator of a comparison, or run folders that differ only in seed."""
    series: dict[str, list[Path]] = {}
    alike: dict[str, list[Path]] = {}
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder. Give the output_dir of a run or of a comparison.")
        if comparison := read_record(folder / COMPARISON_FILE, "estimators"):
            for name in comparison["estimators"]:
                if runs := _seeds(folder / name):
                    series[name if len(folders) == 1 else str(folder / name)] = runs
        elif _has_curves(folder):
            alike.setdefault(_identity(folder), []).append(folder)
        elif runs := _seeds(folder):
            series[str(folder)] = runs
        else:
            raise ValueError(f"{folder} has no {reward_log.FILE_NAME} or trainer_state.json, so no step was recorded.")
    names = [runs[0].resolve().name for runs in alike.values()]
    for name, runs in zip(names, alike.values(), strict=True):
        series[name if names.count(name) == 1 and name not in series else str(runs[0])] = runs
    if not series:
        raise ValueError(f"No run in {folders[0]} has recorded a step yet.")
    return series


def read_curves(run: Path) -> dict[str, pd.DataFrame]:
    """The tables `rewards`, `shares` and `weights`, indexed by step, with one column for each reward."""
    if not (run / reward_log.FILE_NAME).is_file():
        return _from_metrics(run)
    totals: dict[str, dict[str, dict[int, float]]] = {
        kind: defaultdict(lambda: defaultdict(float)) for kind in ("sum", "count", "size", "weight")
    }
    try:
        for group in reward_log.read_groups(run):
            for name, values in group["rewards"].items():
                present = [value for value in values if value is not None]
                totals["sum"][name][group["step"]] += sum(present)
                totals["count"][name][group["step"]] += len(present)
            for name, weight in group.get("weights", {}).items():
                totals["weight"][name][group["step"]] = weight
            for name, values in (group.get("contributions") or {}).items():
                values = reward_log.turn_sizes(group, name) if "turns" in group else values
                totals["size"][name][group["step"]] += sum(map(abs, values))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{run / reward_log.FILE_NAME} has a damaged line: {error!r}.") from error
    sums, counts, sizes, weights = (pd.DataFrame(table).sort_index() for table in totals.values())
    return {"rewards": sums / counts, "shares": sizes.div(sizes.sum(axis=1), axis=0), "weights": weights}


def read_targets(run: Path) -> dict[str, list[float]]:
    """The bounds of each reward that has a target."""
    record = read_record(run / RUN_FILE)
    if record is None and (run / reward_log.FILE_NAME).is_file():
        record = next(reward_log.read_groups(run), None)
    targets = (record or {}).get("targets", {})
    return {name: [bound for bound in bounds.values() if bound is not None] for name, bounds in targets.items()}


def _from_metrics(run: Path) -> dict[str, pd.DataFrame]:
    """The Trainer's logged metrics serve for a run without a reward log, such as one of stock TRL."""
    path = run / "trainer_state.json"
    try:
        logs = pd.DataFrame(json.loads(path.read_bytes())["log_history"] or {"step": []}).groupby("step").first()
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a Trainer's state: {error!r}.") from error

    def table(figure: str) -> pd.DataFrame:
        keys = [key for key in logs if key.startswith("rewards/") and key.endswith(figure)]
        columns = {key.removeprefix("rewards/").removesuffix(figure): logs[key] for key in keys}
        return pd.DataFrame(columns, dtype=np.float64).dropna(how="all")

    return {"rewards": table("/mean"), "shares": table("/share"), "weights": table("/weight")}


def _has_curves(folder: Path) -> bool:
    return (folder / reward_log.FILE_NAME).is_file() or (folder / "trainer_state.json").is_file()


def _seeds(folder: Path) -> list[Path]:
    return [run for run in sorted(folder.glob("seed-*")) if _has_curves(run)]


def _identity(run: Path) -> str:
    """Equal for runs that differ only in seed."""
    if (record := read_record(run / RUN_FILE, "settings")) is None:
        return str(run)
    own = ("seed", "output_dir", "run_name", "resume_from_checkpoint", "disable_tqdm")
    return json.dumps({key: value for key, value in record["settings"].items() if key not in own}, sort_keys=True)
