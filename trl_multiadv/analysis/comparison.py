"""Compare the finished runs in a comparison's folder, pairing them by seed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..intervals import Interval, common_range, count, estimate, row_means, within
from ..runs.files import FORMAT_VERSION, RESULTS_FILE, read_record
from ..targets.bounds import Target


def run_folder(folder: Path, name: str, seed: int) -> Path:
    return folder / name / f"seed-{seed}"


def summarise_comparison(folder: Path, names: Sequence[str], seeds: Sequence[int]) -> dict[str, Any]:
    """Each estimator's held-out means after training, and its differences from the first estimator."""
    runs = {name: [_results(run_folder(folder, name, seed)) for seed in seeds] for name in names}

    def arm(name: str) -> dict[str, Any]:
        own, baseline = runs[name], [] if name == names[0] else runs[names[0]]
        by_task = {task: _of_task(own, task) for task in own[0].get("by_task", {})}
        figures = _figures(own, baseline)
        # An arm without targets, such as one with fixed weights, is held against those of the others.
        stated = {reward: each for arm in runs.values() for reward, each in arm[0].get("targets", {}).items()}
        return {
            **figures,
            "targets": _targets(own[0].get("targets") or stated, figures["rewards"]),
            "by_task": {task: _figures(part, _of_task(baseline, task)) for task, part in by_task.items() if part},
            "seconds": sum(run["seconds"] for run in own),
        }

    return {
        "format_version": FORMAT_VERSION,
        "folder": str(folder),
        "baseline": names[0],
        "seeds": list(seeds),
        "estimators": {name: arm(name) for name in runs},
    }


def _targets(stated: dict[str, Any], rewards: dict[str, Any]) -> dict[str, Any]:
    targets = {name: Target.of(each) for name, each in stated.items() if name in rewards}
    return {
        name: target.judge(rewards[name])
        | {"seeds_met": sum(mean is not None and target.gap(mean) <= 0 for mean in rewards[name]["by_seed"])}
        for name, target in targets.items()
    }


def _of_task(runs: list[dict[str, Any]], task: str) -> list[dict[str, Any]]:
    """Each run's results for a task, which are laid out like its whole results. Empty unless all have the task."""
    parts = [run.get("by_task", {}).get(task) for run in runs]
    return parts if all(parts) else []


def _figures(own: list[dict[str, Any]], baseline: list[dict[str, Any]]) -> dict[str, Any]:
    def figures(reward: str) -> dict[str, Any]:
        paired = baseline and reward in baseline[0]["after"]
        return {
            **within(estimate(_means(own, reward)), *_range(own, reward)),
            "prompts": min(count(run["by_prompt"]["after"][reward]) for run in own),
            "before": estimate(_means(own, reward, "before"))["mean"],
            "by_seed": [run["after"][reward]["mean"] for run in own],
            "difference": _difference(own, baseline, reward) if paired else None,
        }

    return {
        "rewards": {reward: figures(reward) for reward in own[0]["after"]},
        "length": _length([run["lengths"]["sampled"]["after"] for run in own]),
    }


def _difference(runs: list[dict[str, Any]], baseline: list[dict[str, Any]], reward: str) -> dict[str, Any]:
    """The paired difference. Other seeds and other prompts would both change it, so it gets the wider interval."""
    difference = estimate(_means(runs, reward) - _means(baseline, reward))
    mean, high = difference["mean"], difference["high"]
    if mean is None or high is None:
        return {**difference, "verdict": "too few seeds"}
    margin = high - mean
    tables = [run["by_prompt"]["after"][reward] for run in runs + baseline]
    if len({len(table) for table in tables}) == 1:
        own, other = np.split(np.asarray(tables, dtype=np.float64), 2)
        over_prompts = estimate(row_means((own - other).T))
        if over_prompts["mean"] is not None and over_prompts["high"] is not None:
            margin = max(margin, over_prompts["high"] - over_prompts["mean"])
    verdict = "within noise" if abs(mean) <= margin else "higher" if mean > 0 else "lower"
    low, high = _range(runs + baseline, reward)
    figure = Interval(mean=mean, low=mean - margin, high=mean + margin)
    return {**within(figure, low - high, high - low), "verdict": verdict}


def _range(runs: list[dict[str, Any]], reward: str) -> tuple[float, float]:
    return common_range([run["after"][reward] for run in runs], [run["by_prompt"]["after"][reward] for run in runs])


def _length(figures: list[dict[str, Any]]) -> Interval:
    ends = [figure.get("range", (0, np.inf)) for figure in figures]
    return within(estimate([figure["mean"] for figure in figures]), float(np.min(ends)), float(np.max(ends)))


def _means(runs: list[dict[str, Any]], reward: str, when: str = "after") -> np.ndarray:
    return np.asarray([run[when].get(reward, {}).get("mean") for run in runs], dtype=np.float64)


def _results(folder: Path) -> dict[str, Any]:
    results = read_record(folder / RESULTS_FILE, "before", "after", "by_prompt", "lengths", "seconds")
    if results is None:
        raise ValueError(f"The run in {folder} has not finished.")
    return results
