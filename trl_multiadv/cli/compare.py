"""`trl-multiadv compare`."""

import argparse
import re
from typing import Any

from .. import recipe
from .output import print_table, printable
from .recipe_options import Json, add_recipe_arguments, interval, measured, run_with_flags
from .targets import describe, verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument(
        "--estimators", nargs="+", required=True, metavar="NAME", help="the first is the baseline for the others"
    )
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"], metavar="N", help="default: 0 1 2")
    parser.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME.KEY=VALUE",
        help="a recipe key for one estimator, such as rloo.learning_rate=1e-4; may be repeated",
    )
    parser.add_argument("--quiet", action="store_true", help="show one line for each run, and not its steps")
    parser.epilog = (
        "Any recipe key is also a flag, and applies to every run. --output_dir is the comparison's folder: "
        "the same command continues an interrupted comparison."
    )


def run(arguments: argparse.Namespace) -> None:
    per_estimator: dict[str, dict[str, str]] = {}
    for name, key, value in arguments.set:
        per_estimator.setdefault(name, {})[key] = value
    plan = arguments.config, _split(arguments.estimators), _split(arguments.seeds)
    options = {"per_estimator": per_estimator, "quiet": arguments.quiet}
    run_with_flags(arguments, lambda keys: recipe.compare_recipe(*plan, keys, **options), _print_summary)


def _print_summary(summary: Json) -> None:
    arms, baseline = summary["estimators"], summary["baseline"]
    headers = ["estimator", "before", "after [95%]", f"minus {baseline} [95%]", "verdict"]
    for reward in dict.fromkeys(reward for arm in arms.values() for reward in arm["rewards"]):
        figures = {name: arm["rewards"][reward] for name, arm in arms.items() if reward in arm["rewards"]}
        print_table(
            f"{reward}: held-out mean over seeds {', '.join(map(str, summary['seeds']))}",
            [*headers, "prompts"],
            [[*_row(name, figure), figure["prompts"]] for name, figure in figures.items()],
        )
    _print_tasks({name: arm["by_task"] for name, arm in arms.items()}, headers)
    seeds = len(summary["seeds"])
    if rows := [
        [name, reward, describe(figure), interval(figure), verdict(figure), f"{figure['seeds_met']} of {seeds}"]
        for name, arm in arms.items()
        for reward, figure in arm["targets"].items()
    ]:
        print_table("Targets", ["estimator", "reward", "target", "after [95%]", "verdict", "seeds that met it"], rows)
    print("\nDifferences are paired by seed. One is within noise when its interval includes 0; of many")
    print(f"equal pairs, up to 1 in 20 will seem to differ. The runs are in {printable(summary['folder'])}.")


def _print_tasks(arms: Json, headers: list[str]) -> None:
    for task in dict.fromkeys(task for arm in arms.values() for task in arm):
        rows: dict[str, list[list[Any]]] = {}
        for name, own in ((name, arm[task]) for name, arm in arms.items() if task in arm):
            for reward, figure in measured({**own["rewards"], "(tokens)": own["length"]}).items():
                rows.setdefault(reward, []).append([reward, *_row(name, figure)])
        print_table(f"Task {task}", ["reward", *headers], [row for each in rows.values() for row in each])


def _row(estimator: str, figure: Json) -> list[Any]:
    gap = figure.get("difference") or {}
    return [estimator, figure.get("before"), interval(figure), interval(gap, signed=True), gap.get("verdict")]


def _split(words: list[str]) -> list[Any]:
    return [part for word in words for part in word.split(",") if part]


def _setting(text: str) -> tuple[str, ...]:
    if match := re.fullmatch(r"([^=]+)\.(\w+)=(.*)", text, re.DOTALL):
        return match.groups()
    raise argparse.ArgumentTypeError(f"{text!r} must read NAME.KEY=VALUE, such as rloo.learning_rate=1e-4")
