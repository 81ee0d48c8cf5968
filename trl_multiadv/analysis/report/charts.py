"""Choose what each chart shows."""

import math

import numpy as np

from ...runs.run import Json, Run
from ...runs.training_log import MOST_TASKS, Curve
from .drawing import MOST_POINTS, Chart, Line, Point, averaged, steps_per_point


def pooled_steps(run: Run) -> int:
    """The steps to a point in the charts of shares. A share of a few groups would swing from 0 to 100%."""
    groups = run.log.completions / len(run.log.last["advantages"]) if run.log.completions else math.inf
    return max(min(math.ceil(16 * run.steps / groups), run.steps // 6), math.ceil(run.steps / 50), 1)


def progress_charts(run: Run) -> list[Chart]:
    """Each reward's mean, and the length."""
    before, after = run.held_out("before"), run.held_out("after")
    charts = [
        _progress(run, name, Curve("mean", name), before["rewards"].get(name), after["rewards"].get(name))
        for name in run.names
    ]
    if not run.counts_tokens:
        charts.append(_progress(run, "Length in tokens", Curve("length"), before["length"], after["length"]))
    return [chart for chart in charts if chart.lines]


def signal_charts(run: Run) -> list[Chart]:
    """What each reward did to the update."""
    names = run.names

    def lines(figure: str, width: int) -> list[Line]:
        every = (Line(name, colour, *_curve(run, Curve(figure, name), width)) for colour, name in enumerate(names))
        return [line for line in every if len(line.steps)]

    sizes, weights = lines("size", pooled_steps(run)), lines("weight", steps_per_point(run.steps))
    totals: dict[float, float] = {}
    for line in sizes:
        for step, size in zip(line.steps, line.values, strict=True):
            totals[step] = totals.get(step, 0) + size
    shares = []
    for line in sizes:
        whole = np.array([totals[step] for step in line.steps])
        shares.append(line._replace(steps=line.steps[whole > 0], values=line.values[whole > 0] / whole[whole > 0]))
    charts = [
        Chart("Share of the advantage", run.steps, shares, percent=True),
        Chart("Groups in which it varies", run.steps, lines("varies", pooled_steps(run)), percent=True),
    ]
    charts += [Chart(f"Weight of {line.label}", run.steps, [line]) for line in weights if np.ptp(line.values) > 1e-6]
    return [chart for chart in charts if chart.lines]


def overall(run: Run) -> dict[str, Json]:
    """For each reward in the log, over the whole run: its `share`, how often it `varies`, and its last `weight`."""
    sums = {curve: np.hstack(parts)[1:].sum(1) for curve, parts in run.log.parts.items()}
    sizes = {curve.reward: total for curve, (total, _) in sums.items() if curve.figure == "size"}
    return {
        name: {
            "share": sizes[name] / sum(sizes.values()) if name in sizes and any(sizes.values()) else None,
            "varies": total / count if count else None,
            "weight": run.log.last["weights"].get(name),
        }
        for (figure, name, _), (total, count) in sums.items()
        if figure == "varies"
    }


def _progress(run: Run, title: str, curve: Curve, before: Json | None, after: Json | None) -> Chart:
    names, width = run.log.tasks or run.tasks[:MOST_TASKS], steps_per_point(run.steps)
    tasks = [Line(task, 1 + n, *_curve(run, curve._replace(task=task), width)) for n, task in enumerate(names)]
    tasks = [line for line in tasks if len(line.steps)]
    whole = Line("all tasks" if tasks else "training", 0, *_curve(run, curve, width))
    lines = tasks if len(tasks) == 1 else [whole, *tasks] if len(whole.steps) else []

    steps, values, _ = run.logged(curve, "eval_")
    points = list(map(Point, steps, values))[:: 1 + 3 * len(steps) // MOST_POINTS]
    for step, figure in ((0, before), (run.steps, after)):
        if figure and figure["mean"] is not None:
            points.append(Point(step, figure["mean"], figure["low"], figure["high"]))
    return Chart(title, run.steps, lines, points, run.bounds(curve.reward))


def _curve(run: Run, curve: Curve, width: int) -> tuple[np.ndarray, np.ndarray]:
    return averaged(run.curve(curve), width)
