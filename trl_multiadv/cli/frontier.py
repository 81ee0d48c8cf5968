"""`trl-multiadv frontier`."""

import argparse
from pathlib import Path

from .. import recipe
from ..runs.files import REPORT_FILE
from .output import print_table, printable
from .recipe_options import Json, add_recipe_arguments, interval, run_with_flags
from .targets import verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument(
        "--vary", type=_bounds, required=True, metavar="REWARD.BOUND=A,B,…", help="such as tokens.at_most=10,20,40,80"
    )
    parser.epilog = "Any recipe key is also a flag. The same command with other bounds trains nothing."


def run(arguments: argparse.Namespace) -> int:
    vary, bounds = arguments.vary
    found = run_with_flags(arguments, lambda keys: recipe.frontier_recipe(arguments.config, vary, bounds, keys), _print)
    return 0 if all(point["met"] for point in found["points"]) else 3


def _print(record: Json) -> None:
    rows = [["start", "", *map(interval, record["start"].values()), ""]]
    for point in record["points"]:
        missed = (verdict(each) for each in point["targets"].values() if each["met"] is False)
        word = next(missed, "met") if point["validated"] else "missed: out of the ends' reach"
        rows.append([f"{point['bound']:g}", word, *map(interval, point["rewards"].values()), point["model"]])
    title = "Held-out means [95%]: {prompts} prompts × {generations} completions".format(**record["held_out"])
    print_table(title, [record["vary"], "verdict", *record["start"], "model"], rows)
    folder = Path(record["settings"]["output_dir"])
    print(f"\nThe models are in {printable(folder)}, and the report is {printable(folder / REPORT_FILE)}.")


def _bounds(text: str) -> tuple[str, list[str]]:
    vary, _, bounds = text.rpartition("=")
    if not vary or not bounds.strip(", "):
        raise argparse.ArgumentTypeError(f"{text!r} must read REWARD.BOUND=A,B, such as tokens.at_most=10,20,40")
    return vary, [bound.strip() for bound in bounds.split(",") if bound.strip()]
