"""`trl-multiadv replay`: run every estimator over recorded rewards."""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .output import print_json, print_table, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        help="a run folder, a dump of TRL, verl, ms-swift, verifiers or prime-rl, a table with lists of completions "
        "and scores, or a CSV with a 'group' column and one column per reward",
    )
    lists: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument(
        "--weights",
        **lists,
        metavar="NAME=W",
        help="weights by name, or one number per reward (default: the run's, or 1)",
    )
    parser.add_argument("--rewards", **lists, metavar="NAME", help="the rewards to use (default: all)")
    parser.add_argument(
        "--estimators", **lists, metavar="NAME", help="names, or file.py:function (default: all built-in ones)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    # One huge batch makes many short-lived large tensors. Without huge pages, page faults take half of the time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from ..analysis.replay.sources import read_source

    recorded = read_source(arguments.source, _items(arguments.rewards))
    weights = _weights(_items(arguments.weights), recorded.names)

    from ..analysis.replay.report import replay  # A mistake in the file is reported without waiting for torch.

    report, notes = replay(recorded, _items(arguments.estimators), weights)
    for note in notes:
        print("note:", printable(note), file=sys.stderr)
    (print_json if arguments.json else _print_tables)(report)


def _items(words: list[str] | None) -> list[str]:
    return [item.strip() for word in words or [] for item in word.split(",") if item.strip()]


def _weights(items: list[str], names: Sequence[str]) -> dict[str, float]:
    from ..analysis.replay.recorded import find_names

    pairs = [item.rpartition("=") for item in items]
    if all(name for name, _, _ in pairs):
        names = find_names([name.strip() for name, _, _ in pairs], names, "--weights")
    elif any(name for name, _, _ in pairs) or len(items) != len(names):
        raise ValueError(
            f"--weights takes NAME=WEIGHT pairs, or one number for each of {', '.join(names)}; got {' '.join(items)}."
        )
    weights = {}
    for name, (_, _, text) in zip(names, pairs, strict=True):
        try:
            weights[name] = float(text)
        except ValueError:
            weights[name] = math.nan
        if not math.isfinite(weights[name]):
            raise ValueError(f"--weights: the weight of {name!r} must be a finite number, not {text!r}.")
    return weights


def _print_tables(report: dict[str, Any]) -> None:
    rewards, estimators = report["rewards"], report["estimators"]
    print_table(
        f"Completions: {report['completions']:,}. Groups: {report['groups']:,}. Batches: {report['batches']:,}.",
        ["reward", "weight", "mean", "std in group", "constant groups", "missing"],
        [
            [name, each["weight"], each["mean"], each["spread"], _percent(each["constant"]), _percent(each["missing"])]
            for name, each in rewards.items()
        ],
    )
    for key, title in (("share", "Share of the advantage"), ("opposes", "Pulls against the final advantage")):
        rows = [
            [name, *(_percent(part[key]) for part in each["rewards"].values())] for name, each in estimators.items()
        ]
        print_table(title, ["estimator", *rewards], rows)
    print_table(
        "Signal",
        ["estimator", "groups with no signal", "distinct patterns"],
        [
            [name, f"{each['no_signal_groups']:,} ({_percent(each['no_signal_share'])})", each["distinct_patterns"]]
            for name, each in estimators.items()
        ],
    )
    # A triangle with numbered columns, as many at a time as fit in 80 characters.
    names = list(estimators)
    width = max(1, (75 - max(map(len, names))) // 8)
    for start in range(0, len(names) - 1, width):
        columns = range(start, min(start + width, len(names) - 1))
        rows = [
            [f"({index + 1}) {name}"]
            + [_percent(each["sign_disagreement"][names[other]]) if other < index else "" for other in columns]
            for index, (name, each) in enumerate(estimators.items())
            if index >= start
        ]
        headers = ["estimator", *(f"({other + 1})" for other in columns)]
        print_table("Completions that one estimator pushes up and the other down", headers, rows)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
