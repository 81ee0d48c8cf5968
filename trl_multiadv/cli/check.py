"""`trl-multiadv check`."""

import argparse
from typing import Any

from .judges import print_trials
from .output import print_table, printable
from .recipe_options import add_recipe_arguments, run_with_flags
from .targets import describe

_LONGEST_EXAMPLE = 72
_PROBES = {
    "references": "references",
    "wrong": "wrong",
    "empty": "empty",
    "prompt": "prompt",
    "most_common": "commonest",
    "cut_off": "cut off",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument(
        "--reference-column",
        metavar="NAME",
        help="the column with right answers (default: the one that each reward reads, or `answer` or `reference`)",
    )
    parser.epilog = f"{parser.epilog} The exit status is 1 if there is a problem."


def run(arguments: argparse.Namespace) -> int:
    def check(keys: dict[str, Any]) -> dict[str, Any]:
        from ..recipe.check import check_recipe

        return check_recipe(arguments.config, keys, reference_column=arguments.reference_column)

    return 1 if run_with_flags(arguments, check, _print_report)["problems"] else 0


def _print_report(report: dict[str, Any]) -> None:
    rewards = report["rewards"]
    _print_probes(rewards)
    _print_sample(report["sample"], rewards)
    print_trials(rewards)
    examples = [
        [name, example["score"], _shortened(example["completion"])]
        for name, figures in rewards.items()
        for example in figures["examples"].values()
    ]
    print_table("The highest and lowest completions", ["reward", "score", "completion"], examples)
    for kind in ("note", "problem"):
        for finding in report[f"{kind}s"]:
            about = "" if finding["reward"] is None else f" ({finding['reward']})"
            print("\n" + printable(f"{kind}{about}: {finding['message']}"))
    count = len(report["problems"])
    print(f"\n{count or 'No'} problem{'s' * (count > 1)} found.")


def _print_probes(rewards: dict[str, Any]) -> None:
    rows = [
        [
            name + (f" ({probe['task']})" if probe["task"] else "") + " *" * probe["judges_correctness"],
            *(probe[kind] for kind in _PROBES),
            probe["reference_column"] and f"{probe['reference_column']}: {_shortened(probe['reference_example'], 32)}",
        ]
        for name, figures in rewards.items()
        for probe in figures["probes"]
    ]
    if rows:
        title = "Mean scores of references and junk (* judges correctness, so junk must fail)"
        print_table(title, ["reward", *_PROBES.values(), "a reference"], rows)
    if unprobed := [name for name, figures in rewards.items() if not figures["probes"]]:
        print(f"\nNot tried on references and junk: {printable(', '.join(unprobed))}.")


def _print_sample(sample: dict[str, Any], rewards: dict[str, Any]) -> None:
    def target(figures: dict[str, Any] | None) -> str | None:
        if figures is None or figures["gap"] is None:
            return describe(figures) if figures else None
        return describe(figures) + (f": {figures['gap']:.3g} away" if figures["gap"] else ": met")

    rows = [
        [
            name,
            figures["mean"],
            *figures["groups"].values(),
            f"{figures['weight']:.3g}",
            None if figures["share"] is None else f"{figures['share']:.0%}",
            f"{figures['seconds']:.2f}",
            target(figures["target"]),
        ]
        for name, figures in rewards.items()
    ]
    title = "Before training: {prompts} groups of {generations}, {mean_length:.1f} tokens long, {truncated:.0%} cut off"
    headers = ["reward", "mean", "vary", "all high", "all low", "weight", "share", "seconds", "target"]
    print_table(title.format(**sample), headers, rows)
    if any(figures["target"] for figures in rewards.values()):
        print("\nA target's weight and share are those of a first step on this sample. Training moves them.")


def _shortened(text: str, longest: int = _LONGEST_EXAMPLE) -> str:
    """The answer tends to come last, so both ends stay."""
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 :]}"
