"""`trl-multiadv compare`."""

import argparse
import re
from typing import Any

from .. import recipe
from .output import print_table, printable
from .recipe_options import add_recipe_arguments, interval, run_with_flags
from .targets import describe, verdict
from .tasks import print_compared_tasks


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


def _print_summary(summary: dict[str, Any]) -> None:
    arms, baseline = summary["estimators"], summary["baseline"]
    for reward in dict.fromkeys(reward for arm in arms.values() for reward in arm["rewards"]):
        figures = {name: arm["rewards"][reward] for name, arm in arms.items() if reward in arm["rewards"]}
        print_table(
            f"{reward}: held-out mean over seeds {', '.join(map(str, summary['seeds']))}",
            ["estimator", "before", "after [95%]", f"minus {baseline} [95%]", "verdict", "prompts"],
            [
                [
                    name,
                    figure["before"],
                    interval(figure),
                    interval(figure["difference"], signed=True),
                    (figure["difference"] or {}).get("verdict"),
                    figure["prompts"],
                ]
                for name, figure in figures.items()
            ],
        )
    print_compared_tasks(summary)
    seeds = len(summary["seeds"])
    if rows := [
        [name, reward, describe(figure), interval(figure), verdict(figure), f"{figure['seeds_met']} of {seeds}"]
        for name, arm in arms.items()
        for reward, figure in arm["targets"].items()
    ]:
        print_table("Targets", ["estimator", "reward", "target", "after [95%]", "verdict", "seeds that met it"], rows)
    print("\nDifferences are paired by seed. One is within noise when its interval includes 0; of many")
    print(f"equal pairs, up to 1 in 20 will seem to differ. The runs are in {printable(summary['folder'])}.")


def _split(words: list[str]) -> list[Any]:
    return [part for word in words for part in word.split(",") if part]


def _setting(text: str) -> tuple[str, ...]:
    if match := re.fullmatch(r"([^=]+)\.(\w+)=(.*)", text, re.DOTALL):
        return match.groups()
    raise argparse.ArgumentTypeError(f"{text!r} must read NAME.KEY=VALUE, such as rloo.learning_rate=1e-4")
