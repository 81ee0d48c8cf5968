"""`trl-multiadv report`."""

import argparse
from pathlib import Path

from .output import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the output_dir of a run, finished or not")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the page (default: report.html in RUN)")


def run(arguments: argparse.Namespace) -> None:
    from ..analysis.report import write_report

    print(f"Wrote {printable(write_report(arguments.run, arguments.output))}.")
