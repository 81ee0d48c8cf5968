"""What the commands for recipes share: the recipe, its keys as flags, and running under a launcher."""

import argparse
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from ..recipe.build.files import bundled_recipes, find_recipe, read_recipe
from .output import print_json

Json = dict[str, Any]


def add_recipe_arguments(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "--config",
        required=required,
        metavar="RECIPE",
        help=f"a YAML file, or a bundled recipe: {', '.join(bundled_recipes())}",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--list-keys", action=_ListKeys, nargs=0, help="describe every recipe key, TRL's included")
    parser.epilog = "Any recipe key is also a flag, and overrides the file: --estimator dvao --learning_rate 1e-5."
    parser.set_defaults(recipe_flags=[])


def run_with_flags(arguments: argparse.Namespace, work: Callable[[Json], Json], show: Callable[[Json], None]) -> Json:
    """Give `work` the recipe keys among the flags, and print its result once, however many processes there are."""
    if arguments.config and (path := find_recipe(arguments.config)).is_file():
        read_recipe(path)  # A wrong name or broken YAML need not wait for TRL to load.
    with redirect_stdout(sys.stderr):  # Whatever libraries and reward functions print is not the result.
        from ..recipe import keys
        from ..recipe.run import processes

        result = work(keys.parse_flags(arguments.recipe_flags))
    prints = processes.is_main_process()
    if processes.is_distributed():
        processes.distributed.destroy_process_group()
    if prints:
        (print_json if arguments.json else show)(result)
    return result


def interval(figure: dict[str, Any] | None, *, signed: bool = False) -> str:
    """An estimate as `0.312 [0.201, 0.440]`."""
    if not figure or figure["mean"] is None:
        return "-"
    style = "+.3f" if signed else ".3f"
    bounds = "" if figure["low"] is None else f" [{figure['low']:{style}}, {figure['high']:{style}}]"
    return f"{figure['mean']:{style}}{bounds}"


def measured(figures: Json) -> Json:
    """Those that have a mean. A task has none for the rewards of others."""
    return {name: figure for name, figure in figures.items() if figure["mean"] is not None}


def prompt_count(*counts: int | None) -> str:
    """How many prompts a row's figures rest on, as `32`, or as `2–32` where they differ."""
    known = sorted(count for count in counts if count is not None)
    return "–".join(map(str, dict.fromkeys(known[:1] + known[-1:]))) or "-"


class _ListKeys(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from ..recipe.keys import flag_parser

        flag_parser().print_help()
        parser.exit()
