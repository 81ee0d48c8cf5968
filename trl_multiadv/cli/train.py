"""`trl-multiadv train`."""

import argparse
from pathlib import Path
from textwrap import fill
from typing import Any

from .. import recipe
from ..runs.files import REPORT_FILE
from ..targets.summary import HOW_TO_ENSURE, all_met, describe
from .judges import print_usage
from .output import print_table, printable
from .recipe_options import Json, add_recipe_arguments, interval, measured, prompt_count, run_with_flags
from .targets import print_targets

_HEADERS = ["reward", "before", "after", "gain [95%]", "greedy before", "greedy after", "prompts"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    results = run_with_flags(arguments, lambda keys: recipe.run_recipe(arguments.config, keys), _print_results)
    return 0 if all_met(results) else 3


def _print_results(results: Json) -> None:
    if results["held_out"]:
        _print_figures(results)
        _print_tasks(results.get("by_task", {}))
    print_usage(results.get("judges", {}))
    print_targets(results.get("targets", {}))
    if ensured := results.get("ensured"):
        print(f"\n{fill(printable(describe(ensured)), 110)}")
    elif any(each["met"] is False for each in results.get("targets", {}).values()):
        print(f"\n{HOW_TO_ENSURE}")
    print(f"\n{results['steps']} steps in {results['seconds']:.0f} s.", end=" ")
    print(f"The run is in {printable(results['settings']['output_dir'])}.")
    if (page := Path(results["settings"]["output_dir"]).expanduser() / REPORT_FILE).is_file():
        print(f"Its report is {printable(page)}.")


def _print_figures(results: Json) -> None:
    from ..analysis.evaluation import sharpening

    def prompts(name: str) -> str:
        tables = results["before"], results["after"], results["gain"], *results["greedy"].values()
        return prompt_count(*(table.get(name, {}).get("prompts") for table in tables))

    rows = [_reward_row(results, name) for name in results["after"]]
    title = "Held-out means: {prompts} prompts × {generations} completions at temperature {temperature:g}"
    counted = [[*row, prompts(row[0])] for row in rows]
    headers, table = _HEADERS, [*counted, [*_tokens_row(results), None]]
    if warm := results.get("warm_start"):
        headers = [*headers[:2], "warm start", *headers[2:]]
        table = [[*row[:2], warm.get(row[0], {}).get("mean"), *row[2:]] for row in table]
    print_table(title.format(**results["held_out"]), headers, table)

    shares = [
        f"{printable(name)} {sharpening(before, after, greedy_before):.0%}"
        for name, before, after, _, greedy_before, _ in rows
        if greedy_before is not None and (results["gain"].get(name, {}).get("low") or 0) > 0 and after > before
    ]
    if shares:
        print("\nSharpening is the part of a gain that only brings sampling up to what greedy decoding scored")
        print(f"before training: {', '.join(shares)}.")
    if results["resumed_from"] and results["before"] and not results["gain"]:
        print("\nNo gain is given: the data, rewards or sampling changed when the run was resumed.")


def _print_tasks(tasks: Json) -> None:
    rows = []
    for task, own in tasks.items():
        rows += [[task, *_reward_row(own, name), figure["prompts"]] for name, figure in measured(own["after"]).items()]
        rows.append([task, *_tokens_row(own), own["lengths"]["sampled"]["after"]["prompts"]])
    if rows:
        print_table("By task", ["task", *_HEADERS], rows)


def _reward_row(results: Json, name: str) -> list[Any]:
    def means(figures: Json) -> list[float | None]:
        return [figures[when].get(name, {}).get("mean") for when in ("before", "after")]

    return [name, *means(results), interval(results["gain"].get(name), signed=True), *means(results["greedy"])]


def _tokens_row(results: Json) -> list[Any]:
    sampled, greedy = ([each[when].get("mean") for when in ("before", "after")] for each in results["lengths"].values())
    return ["(tokens)", *sampled, None, *greedy]
