"""The `trl-multiadv` command. A subcommand is a module here with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..credentials import masked
from .output import printable

COMMANDS = {
    "check": "Test a recipe's rewards before training.",
    "train": "Train a model from a recipe.",
    "frontier": "Get a model for each of several bounds, from two runs.",
    "report": "Write one HTML page that explains a run.",
    "eval": "Score a model or adapter on a recipe's held-out prompts.",
    "merge": "Merge a run's adapter into its base model, and check the result.",
    "compare": "Run one recipe across estimators and seeds, and compare the results.",
    "replay": "Run every estimator over recorded rewards, without a model.",
    "plot": "Draw reward curves, weights, shares or a trade-off from run folders.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status, or 2 with one message for input that cannot be used."""
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(prog="trl-multiadv", description="GRPO with several rewards.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            import_module(f".{name}", __name__).add_arguments(command)

    arguments, unknown = parser.parse_known_args(argv)
    # Recipe keys belong to TRL, which takes seconds to import, so a command that accepts them parses them later.
    if hasattr(arguments, "recipe_flags"):
        arguments.recipe_flags = unknown
    elif unknown:
        commands.choices[arguments.command].error(f"unrecognized arguments: {printable(' '.join(unknown))}")

    try:
        status = import_module(f".{arguments.command}", __name__).run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return 141
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        if isinstance(error, ValueError | OSError | ImportError) and not os.environ.get("TRL_MULTIADV_TRACEBACK"):
            print("error:", _shown(str(error)), file=sys.stderr)
            return 2
        if masked(trace := traceback.format_exc()) == trace:
            raise
        print(_shown(trace), end="", file=sys.stderr)  # Python would print the credential in it.
        return 1
    return status or 0


def _shown(message: str) -> str:
    return "\n".join(map(printable, masked(message).split("\n")))
