"""The tables of a mixture's tasks."""

from collections.abc import Iterator
from typing import Any

from .output import print_table
from .recipe_options import Json, interval


def print_trained_tasks(results: Json) -> None:
    def rows(task: str, own: Json) -> Iterator[list[Any]]:
        def means(figures: Json, name: str | None = None) -> list[float | None]:
            both = [figures[when] for when in ("before", "after")]
            return [(each if name is None else each.get(name, {})).get("mean") for each in both]

        for name, figure in _scored(own["after"]):
            gain = interval(own["gain"].get(name), signed=True)
            yield [task, name, *means(own, name), gain, *means(own["greedy"], name), figure["prompts"]]
        sampled, greedy = own["lengths"]["sampled"], own["lengths"]["greedy"]
        yield [task, "(tokens)", *means(sampled), None, *means(greedy), sampled["after"]["prompts"]]

    if tasks := results.get("by_task"):
        headers = ["task", "reward", "before", "after", "gain [95%]", "greedy before", "greedy after", "prompts"]
        print_table("By task", headers, [row for task, own in tasks.items() for row in rows(task, own)])


def print_evaluated_tasks(report: Json) -> None:
    def figures(scores: Json | None) -> Json:
        return {**scores["rewards"], "(tokens)": scores["length"]} if scores else {}

    rows = [
        [task, name, interval(figure), interval(figures(own["greedy"]).get(name)), figure["prompts"]]
        for task, own in report["by_task"].items()
        for name, figure in _scored(figures(own["sampled"]))
    ]
    if len(report["by_task"]) > 1:
        print_table("By task", ["task", "reward", "sampled [95%]", "greedy [95%]", "prompts"], rows)


def print_compared_tasks(summary: Json) -> None:
    arms = {name: arm["by_task"] for name, arm in summary["estimators"].items()}
    for task in dict.fromkeys(task for arm in arms.values() for task in arm):
        rows: dict[str, list[list[Any]]] = {}
        for name, own in ((name, arm[task]) for name, arm in arms.items() if task in arm):
            for reward, figure in _scored({**own["rewards"], "(tokens)": own["length"]}):
                difference = figure.get("difference") or {}
                cells = figure.get("before"), interval(figure), interval(difference, signed=True)
                rows.setdefault(reward, []).append([reward, name, *cells, difference.get("verdict")])
        headers = ["reward", "estimator", "before", "after [95%]", f"minus {summary['baseline']} [95%]", "verdict"]
        print_table(f"Task {task}", headers, [row for each in rows.values() for row in each])


def _scored(figures: Json) -> list[tuple[str, Json]]:
    return [(name, figure) for name, figure in figures.items() if figure["mean"] is not None]
