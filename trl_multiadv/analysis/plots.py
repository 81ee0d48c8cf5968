"""Pictures of runs: reward and weight curves, shares of the advantage, and the trade-off between two rewards."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..names import suggest
from ..printable import printable
from ..runs.run import Run, read_run
from .curves import find_runs, read_curves

# Each label's runs, as tables of step by reward.
Series = dict[str, list[pd.DataFrame]]

# Okabe and Ito's colours stay apart under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    # A `$` in a reward's name is a dollar.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


def plot(
    folders: Sequence[Path], kind: str, output: Path, *, rewards: Sequence[str] = (), smooth: int = 1
) -> dict[str, list[Path]]:
    """Draw one of `KINDS` into a PNG or SVG file, and return the runs drawn under each label."""
    if output.suffix.lower() not in (".png", ".svg"):
        raise ValueError(f"The picture's name must end in .png or .svg, and {output} does not.")
    if smooth < 1:
        raise ValueError(f"The smoothing window must be 1 or more, but is {smooth}.")
    runs = find_runs(folders)
    table = "rewards" if kind == "tradeoff" else kind
    opened = {label: list(map(read_run, own)) for label, own in runs.items()}
    series = {label: [read_curves(run)[table] for run in own] for label, own in opened.items()}
    for label, tables in series.items():
        series[label] = [curve.rolling(smooth, min_periods=1, center=True).mean() for curve in tables if len(curve)]
        if not series[label]:
            raise ValueError(f"{runs[label][0]} has recorded no {table}.")
    known = list(dict.fromkeys(name for tables in series.values() for curve in tables for name in curve))
    for name in rewards:
        if name not in known:
            raise ValueError(f"These runs have no reward {name!r}. {suggest(name, known)}")

    with matplotlib.rc_context(_STYLE):
        figure = Figure(layout="constrained")
        drawn = list(dict.fromkeys(rewards)) or known
        note = KINDS[kind](figure, series, drawn)
        if table == "rewards":
            note += _mark_targets(figure, kind, drawn, [own[0] for own in opened.values()])
        smoothing = f" Moving average of {smooth} steps." if smooth > 1 else ""
        figure.supxlabel(note + smoothing, fontsize="small", color="0.35")
        output.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(output, bbox_inches="tight")
    return runs


def _mark_targets(figure: Figure, kind: str, rewards: list[str], runs: list[Run]) -> str:
    first = figure.axes[0]
    lines = [first.axvline, first.axhline] if kind == "tradeoff" else [axes.axhline for axes in figure.axes]
    marks = [
        line(bound, color="0.2", linestyle="--", linewidth=1)
        for line, reward in zip(lines, rewards, strict=True)
        for bound in {bound for run in runs for bound in run.bounds(reward)}
    ]
    return " Dashed lines are targets." * bool(marks)


def _curves(quantity: str, figure: Figure, series: Series, rewards: list[str]) -> str:
    handles = {}
    for axes, reward in zip(_panels(figure, rewards), rewards, strict=True):
        for index, (label, tables) in enumerate(series.items()):
            if len(seeds := _across_seeds(tables, reward)):
                (handles[label],) = axes.plot(seeds.mean(axis=1), **_line(index, len(seeds)))
                axes.fill_between(
                    seeds.index, seeds.min(axis=1), seeds.max(axis=1), color=f"C{index}", alpha=0.15, lw=0
                )
        axes.grid()
    figure.axes[0].set_ylabel(quantity)
    _legend(figure, {_counted(label, series): handle for label, handle in handles.items()})
    return (
        "Lines are means over seeds, and bands run from the lowest seed to the highest." if _has_seeds(series) else ""
    )


def _reward_shares(figure: Figure, series: Series, rewards: list[str]) -> str:
    colours = [f"C{index}" for index in range(len(rewards))]
    for axes, tables in zip(
        _panels(figure, [_counted(label, series) for label in series]), series.values(), strict=True
    ):
        shares = pd.concat(tables).groupby(level=0).mean().reindex(columns=rewards).fillna(0)
        # Each step is a flat column, so that a lone step has width and a step without signal is a clean gap.
        half = shares.index.to_series().diff().fillna(1) / 2
        steps = [shares.index[0] - 0.5, *(shares.index[1:] - half.to_numpy()[1:]), shares.index[-1] + 0.5]
        heights = pd.concat([shares, shares.tail(1)]).to_numpy().T
        layers = axes.stackplot(steps, heights, colors=colours, step="post", alpha=0.85, lw=0)
        axes.set_ylim(0, 1)
        axes.margins(x=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.axes[0].set_ylabel("share of |advantage|")
    _legend(figure, dict(zip(rewards, layers, strict=True)))
    return "A gap is a step in which no reward gave a signal."


def _trade_off(figure: Figure, series: Series, rewards: list[str]) -> str:
    if len(rewards) != 2:
        raise ValueError(
            f"A trade-off needs two rewards, and there are {len(rewards)}: {', '.join(rewards)}. Use --rewards."
        )
    figure.set_size_inches(5.5, 4.8)
    axes, handles = figure.add_subplot(), {}
    for index, (label, tables) in enumerate(series.items()):
        paths = [path for curve in tables if len(path := curve.reindex(columns=rewards).dropna())]
        if not paths:
            raise ValueError(f"{label} has no step with both {rewards[0]!r} and {rewards[1]!r}.")
        mean, colour = pd.concat(paths).groupby(level=0).mean().to_numpy(), f"C{index}"
        (handles[_counted(label, series)],) = axes.plot(*mean.T, alpha=0.7, **_line(index, len(mean)))
        axes.plot(*mean[0], "o", color=colour, markerfacecolor="white", markersize=8)
        axes.plot(*mean[-1], "o", color=colour, markersize=8)
        axes.plot(*zip(*(path.iloc[-1] for path in paths), strict=True), "x", color=colour, markersize=5)
    axes.set(xlabel=printable(rewards[0]), ylabel=printable(rewards[1]))
    axes.grid()
    _legend(figure, handles)
    return "From the first step (open) to the last (filled)." + " Each × is one seed's last step." * _has_seeds(series)


KINDS: dict[str, Callable[[Figure, Series, list[str]], str]] = {
    "rewards": partial(_curves, "mean reward in training"),
    "weights": partial(_curves, "weight"),
    "shares": _reward_shares,
    "tradeoff": _trade_off,
}


def _panels(figure: Figure, titles: Sequence[str]) -> list[Axes]:
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = -(-len(titles) // columns)
    figure.set_size_inches(max(4.2 * columns, 6), 2.9 * rows + 0.7)
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=printable(title), xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return panels


def _legend(figure: Figure, handles: dict[str, Any]) -> None:
    # Matplotlib may drop a label that starts with `_`, so the texts are set once the legend exists.
    legend = figure.legend(
        handles.values(), ["-"] * len(handles), loc="outside upper center", ncols=min(len(handles), 3)
    )
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set_text(printable(label))


def _across_seeds(tables: list[pd.DataFrame], reward: str) -> pd.DataFrame:
    return pd.DataFrame({seed: curve[reward] for seed, curve in enumerate(tables) if reward in curve}).dropna(how="all")


def _line(index: int, points: int) -> dict[str, Any]:
    style = ("-", "--", ":")[index // len(_COLOURS) % 3]
    return {"color": f"C{index}", "linestyle": style, "marker": "o" if points == 1 else None}


def _counted(label: str, series: Series) -> str:
    return f"{label} ({len(series[label])} seeds)" if len(series[label]) > 1 else label


def _has_seeds(series: Series) -> bool:
    return any(len(tables) > 1 for tables in series.values())
