"""What the learning benchmarks share: their options, the outcome of each run, and the tests between estimators."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel

from trl_multiadv.analysis.comparison import run_folder
from trl_multiadv.analysis.curves import read_curves
from trl_multiadv.cli.output import print_table
from trl_multiadv.intervals import estimate
from trl_multiadv.runs.reward_log import read_groups

# A single step's mean reward crosses a threshold by luck.
WINDOW = 4


class Outcome(NamedTuple):
    """One estimator on one task. Arrays have a row for each seed, and rewards are shares of their maximum."""

    before: dict[str, float]
    rewards: dict[str, np.ndarray]  # Held out, after training.
    # The worst training reward over the last WINDOW steps, with a column per completion count. It is empty for
    # offline training, whose training rewards are not the model's own.
    curves: pd.DataFrame
    threshold: float

    @property
    def worst(self) -> np.ndarray:
        return np.min(list(self.rewards.values()), axis=0)

    @property
    def reached(self) -> np.ndarray:
        return (self.curves >= self.threshold).any(axis=1).to_numpy()

    @property
    def completions(self) -> np.ndarray:
        """How many it took for every reward to reach the threshold. A run that never did counts as all of its own."""
        return np.where(self.reached, (self.curves >= self.threshold).idxmax(axis=1), self.curves.columns[-1])


Outcomes = dict[str, Outcome]


def add_arguments(parser: argparse.ArgumentParser, *, folder: str, estimators: list[str], seeds: int) -> None:
    parser.add_argument("--folder", type=Path, default=Path(folder))
    parser.add_argument("--estimators", nargs="+", default=estimators)
    parser.add_argument("--against", default="decoupled_shrinkage", help="the estimator to test the others against")
    parser.add_argument("--seeds", type=int, default=seeds, help="how many seeds to report")
    parser.add_argument("--steps", type=int, help="in place of the recipe's max_steps")


def parse_arguments(parser: argparse.ArgumentParser, argv: list[str] | None) -> argparse.Namespace:
    arguments = parser.parse_args(argv)
    if arguments.against not in arguments.estimators:
        parser.error(f"--against must be one of --estimators, and {arguments.against} is not")
    if arguments.seeds < 2:
        parser.error("--seeds must be at least 2, to give an interval")
    if arguments.steps is not None and arguments.steps < WINDOW:
        parser.error(f"--steps must be at least {WINDOW}, over which the training reward is averaged")
    return arguments


def read_outcomes(
    summary: Mapping[str, Any], maxima: Mapping[str, float], threshold: float, offline: Collection[str] = ()
) -> Outcomes:
    """The outcomes of the comparison that `compare_recipe` summarised."""

    def outcome(name: str, figures: Mapping[str, Any]) -> Outcome:
        runs = [run_folder(Path(summary["folder"]), name, seed) for seed in summary["seeds"]]
        return Outcome(
            before={reward: figures[reward]["before"] / top for reward, top in maxima.items()},
            rewards={reward: np.array(figures[reward]["by_seed"]) / top for reward, top in maxima.items()},
            curves=pd.DataFrame([_curve(run, maxima) for run in runs if name not in offline]),
            threshold=threshold,
        )

    return {name: outcome(name, arm["rewards"]) for name, arm in summary["estimators"].items()}


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjust p-values so that the chance of any false finding among them is at most the level they are read at."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)[np.argsort(order)]


def print_report(results: Mapping[str, Outcomes], against: str) -> None:
    for task, outcomes in results.items():
        first = outcomes[against]
        before = ", ".join(f"{reward} {mean:.2f}" for reward, mean in first.before.items())
        print_table(
            f"{task}: held-out rewards [95%] over {len(first.worst)} seeds; before training, {before}",
            ["estimator", *first.rewards, "worst", f"completions to {first.threshold}", "reached"],
            [
                [
                    name,
                    *(_interval(values, ".2f") for values in (*each.rewards.values(), each.worst)),
                    None if each.curves.empty else _interval(each.completions, ".0f"),
                    None if each.curves.empty else f"{each.reached.sum()}/{len(each.reached)}",
                ]
                for name, each in outcomes.items()
            ],
        )
    _print_tests(results, against, "worst", "Worst reward", "+.3f", better=1)
    if not first.curves.empty:
        _print_tests(_online(results), against, "completions", "Completions to the threshold", "+.0f", better=-1)


def plot(results: Mapping[str, Outcomes], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3 * len(results), 3.8), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (task, outcomes) in zip(panels, _online(results).items(), strict=True):
        for name, outcome in outcomes.items():
            band = pd.DataFrame({count: estimate(values) for count, values in outcome.curves.items()}).T
            (line,) = panel.plot(band.index, band["mean"], label=name)
            panel.fill_between(band.index, band["low"], band["high"], color=line.get_color(), alpha=0.12, linewidth=0)
        panel.axhline(outcome.threshold, color="grey", linestyle=":", linewidth=1)
        panel.set(title=task, xlabel="completions", ylim=(0, 1))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("worst training reward")
    figure.legend(handles=panel.lines[:-1], loc="outside lower center", ncols=2 * len(results) - 1, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _online(results: Mapping[str, Outcomes]) -> dict[str, Outcomes]:
    return {
        task: {name: each for name, each in rows.items() if not each.curves.empty} for task, rows in results.items()
    }


def _curve(run: Path, maxima: Mapping[str, float]) -> pd.Series:
    sizes = pd.DataFrame([(group["step"], len(group["advantages"])) for group in read_groups(run)]).groupby(0)[1].sum()
    worst = (read_curves(run)["rewards"] / pd.Series(maxima)).rolling(WINDOW).mean().min(axis=1)
    return worst.set_axis(sizes.cumsum().to_numpy()).dropna()


def _print_tests(results: Mapping[str, Outcomes], against: str, field: str, title: str, form: str, better: int) -> None:
    pairs = {
        (task, name): (getattr(outcomes[against], field), getattr(other, field))
        for task, outcomes in results.items()
        for name, other in outcomes.items()
        if name != against
    }
    p_values = holm([ttest_rel(own, other).pvalue if (own != other).any() else 1.0 for own, other in pairs.values()])
    rows = []
    for (labels, (own, other)), p_value in zip(pairs.items(), p_values, strict=True):
        verdict = "tie" if p_value >= 0.05 else "win" if better * (own - other).mean() > 0 else "loss"
        rows.append([*labels, _interval(own - other, form), p_value, verdict])
    print_table(
        f"{title}: {against} minus each other estimator, paired by seed; Holm's p over these {len(rows)} tests",
        ["task", "other", "difference [95%]", "p", "verdict"],
        rows,
    )


def _interval(values: np.ndarray, form: str) -> str:
    mean, low, high = (format(bound, form) for bound in estimate(values).values())
    return f"{mean} [{low}, {high}]"
