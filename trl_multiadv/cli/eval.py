"""`trl-multiadv eval`."""

import argparse
import math
from contextlib import suppress

from .. import recipe
from .judges import print_usage
from .output import print_table, printable
from .recipe_options import Json, add_recipe_arguments, interval, measured, prompt_count, run_with_flags
from .targets import print_targets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser, required=False)
    parser.add_argument(
        "--model",
        help="a hub id, or the folder of a model, adapter, run or checkpoint (default: the recipe's model). "
        "A run's folder needs no --config",
    )
    parser.add_argument(
        "--pass-threshold",
        type=_threshold,
        action="append",
        default=[],
        metavar="REWARD=VALUE",
        help="the score that counts as a pass, for pass@k of a reward that is not 0 or 1; may be repeated",
    )
    parser.add_argument("--task", help="score only this task of a mixture")
    parser.epilog = (
        "Any recipe key is also a flag. --num_generations_eval sets the completions per prompt, and so the largest k."
    )


def run(arguments: argparse.Namespace) -> None:
    options = {"model": arguments.model, "pass_thresholds": dict(arguments.pass_threshold), "task": arguments.task}
    run_with_flags(arguments, lambda keys: recipe.evaluate_recipe(arguments.config, keys, **options), _print_report)


def _print_report(report: Json) -> None:
    sampled, greedy = report["sampled"], report["greedy"]
    title = "{prompts} held-out prompts × {generations} completions at temperature {temperature:g}"
    rows = []
    for name, figure in sampled["rewards"].items():
        other = greedy and greedy["rewards"][name]
        prompts = prompt_count(figure["prompts"], other and other["prompts"])
        rows.append([name, interval(figure), interval(other), f"{figure['missing']:.0%}", prompts])
    headers = ["reward", "sampled [95%]", "greedy [95%]", "missing", "prompts"]
    print_table(f"{report['model']} on {title.format(**report['held_out'])}", headers, rows)
    if len(report["by_task"]) > 1:
        _print_tasks(report["by_task"])
    print_usage(report.get("judges", {}))
    print_targets(report["targets"])

    if passes := {name: figure for name, figure in sampled["rewards"].items() if "pass_at" in figure}:
        rows = [
            [k, *(f"{interval(each['pass_at'][k])} ({each['pass_at_prompts'][k]})" for each in passes.values())]
            for k in next(iter(passes.values()))["pass_at"]
        ]
        print_table("pass@k [95%] (prompts)", ["k", *passes], rows)

    def lengths(scores: Json) -> Json:
        length = scores["length"]
        budgets = length["over_budget"].items()
        over = {f"share over {figure['max_tokens']} ({name})": figure for name, figure in budgets}
        return {"mean tokens": length, "share cut off": length["truncated"], **over}

    print_table(
        "Length",
        ["", "sampled [95%]", "greedy [95%]"],
        [
            [label, interval(figure), interval(greedy and lengths(greedy)[label])]
            for label, figure in lengths(sampled).items()
        ],
    )
    if "completions_file" in report:
        print(f"\nThe completions are in {printable(report['completions_file'])}.")


def _print_tasks(tasks: Json) -> None:
    def figures(scores: Json | None) -> Json:
        return {**scores["rewards"], "(tokens)": scores["length"]} if scores else {}

    rows = [
        [task, name, interval(figure), interval(figures(own["greedy"]).get(name)), figure["prompts"]]
        for task, own in tasks.items()
        for name, figure in measured(figures(own["sampled"])).items()
    ]
    print_table("By task", ["task", "reward", "sampled [95%]", "greedy [95%]", "prompts"], rows)


def _threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if name and math.isfinite(float(value)):
            return name, float(value)
    raise argparse.ArgumentTypeError(f"{text!r} must read REWARD=VALUE, such as accuracy=3")
