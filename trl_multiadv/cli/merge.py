"""`trl-multiadv merge`."""

import argparse
from pathlib import Path

from .output import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a run, checkpoint or adapter")
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="a new folder for the merged model")
    types = ["float32", "bfloat16", "float16"]
    parser.add_argument("--dtype", choices=types, default="float32", help="the saved weights' type (default: float32)")
    parser.add_argument("--trust-remote-code", action="store_true", help="run the base model's own code")


def run(arguments: argparse.Namespace) -> None:
    from ..recipe.merge import merge_run

    found = merge_run(
        arguments.run.expanduser(), arguments.output.expanduser(), arguments.dtype, arguments.trust_remote_code
    )
    print(f"Wrote {printable(arguments.output)} in {arguments.dtype}.")
    print(
        f"Over {found.tokens} tokens, its next-token probabilities differ from the adapter's by {found.error:.2g}. "
        f"The base model's differ by {found.effect:.2g}."
    )
