"""Read each reward's mean and share of the advantage, step by step, from run folders."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..runs import reward_log
from ..runs.files import COMPARISON_FILE, RUN_FILE, read_record
from ..runs.run import Run, read_run
from ..runs.training_log import Curve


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


def read_curves(run: Run | Path) -> dict[str, pd.DataFrame]:
    """The tables `rewards`, `shares` and `weights`, indexed by step, with one column for each reward."""
    run = read_run(run) if isinstance(run, Path) else run

    def table(figure: str) -> pd.DataFrame:
        totals = {name: pd.DataFrame(run.curve(Curve(figure, name)).T).groupby(0).sum() for name in run.names}
        return pd.DataFrame({name: each[1] / each[2] for name, each in totals.items() if len(each)}).rename(index=int)

    sizes = table("size")
    return {"rewards": table("mean"), "shares": sizes.div(sizes.sum(axis=1), axis=0), "weights": table("weight")}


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
