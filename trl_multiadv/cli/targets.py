"""The table of targets that `train` and `eval` print."""

from typing import Any

from .output import print_table
from .recipe_options import interval


def print_targets(targets: dict[str, dict[str, Any]]) -> None:
    if not targets:
        return
    weighted = all("weight" in figure for figure in targets.values())
    rows = [
        [name, describe(figure), interval(figure), verdict(figure), *([f"{figure['weight']:.3g}"] if weighted else [])]
        for name, figure in targets.items()
    ]
    print_table("Targets", ["reward", "target", "held-out [95%]", "verdict", *["final weight"] * weighted], rows)
    if weighted:
        print("\nA final weight is the mean of the last batches'. It is the target's price: at 0, it costs nothing.")


def describe(figure: dict[str, Any]) -> str:
    from ..targets.bounds import Target

    return str(Target.of(figure)) or "depends on `start`, which no run has stored"


def verdict(figure: dict[str, Any]) -> str:
    if figure["met"] is None:
        return "not measured"
    bounds = [bound for bound in (figure["at_least"], figure["at_most"]) if bound is not None]
    unsure = figure["low"] is None or any(figure["low"] < bound < figure["high"] for bound in bounds)
    return ("met" if figure["met"] else "missed") + ", within noise" * unsure
