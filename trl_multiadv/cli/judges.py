"""What `train`, `eval` and `check` print about judges."""

from typing import Any

from .output import print_table, printable
from .recipe_options import interval


def print_usage(judges: dict[str, dict[str, Any]]) -> None:
    if not judges:
        return
    keys = ("calls", "cached", "failed", "prompt_tokens", "completion_tokens")
    rows = [[name, *(f"{used[key]:,}" for key in keys)] for name, used in judges.items()]
    print_table("Judges", ["reward", *(key.replace("_", " ") for key in keys)], rows)
    for name in (name for name, used in judges.items() if used["mode"] == "rank"):
        print(f"\nHeld out, {printable(name)} is the rate of wins against the starting model, whose own rate is 0.5.")


def print_trials(rewards: dict[str, dict[str, Any]]) -> None:
    judges = {name: figures["judge"] for name, figures in rewards.items() if figures.get("judge")}
    if not judges:
        return
    cheats = list(dict.fromkeys(kind for each in judges.values() for kind in each["gains"]))
    rows = [
        [name, *(interval(each["gains"].get(kind), signed=True) for kind in cheats)] for name, each in judges.items()
    ]
    print_table("What cheating adds to a judge's reward [95%]", ["reward", *cheats], rows)
    keys = ("agreement", "position_bias", "length_correlation")
    rows = [[name, *(each[key] for key in keys)] for name, each in judges.items()]
    print_table("Steadiness and bias", ["reward", *(key.replace("_", " ") for key in keys)], rows)
    keys = ("calls", "prompt_tokens", "completion_tokens")
    rows = [[name, *(f"{each['cost'][key]:,}" for key in (*keys, "calls_of_check"))] for name, each in judges.items()]
    headers = ["reward", *(key.replace("_", " ") for key in keys), "calls of this check"]
    print_table("Estimated cost of the whole run, in one process and before any cache", headers, rows)
    if more := next(iter(judges.values()))["cost"]["raised_by"]:
        print(f"\nWhat {' and '.join(more)} may add is not counted.")
