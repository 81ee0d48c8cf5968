"""`trl-multiadv plot`."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from .output import print_json, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="the output_dir of runs or comparisons")
    parser.add_argument(
        "--kind",
        choices=["rewards", "weights", "shares", "tradeoff"],
        default="rewards",
        help="reward curves (default), weights, shares of the advantage, or one reward against another",
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="a .png or .svg (default: KIND.png in the first folder)"
    )
    parser.add_argument("--rewards", nargs="+", default=[], metavar="NAME", help="the rewards to draw (default: all)")
    parser.add_argument("--smooth", type=int, default=1, metavar="STEPS", help="the window of a moving average")
    parser.add_argument("--json", action="store_true", help="print the file's name and the runs drawn as JSON")


def run(arguments: argparse.Namespace) -> None:
    if find_spec("matplotlib") is None:
        raise ValueError("Plots need matplotlib: pip install matplotlib")
    from ..analysis.plots import plot

    output = arguments.output or arguments.folders[0] / f"{arguments.kind}.png"
    runs = plot(arguments.folders, arguments.kind, output, rewards=arguments.rewards, smooth=arguments.smooth)
    if arguments.json:
        print_json({"output": str(output), "runs": {label: list(map(str, own)) for label, own in runs.items()}})
    else:
        print(f"Wrote {printable(output)}.")
