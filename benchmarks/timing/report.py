"""The measurements as tables."""

import statistics
from typing import Any

from rich.console import Console
from rich.table import Table

from .workers import SIDES

PHASES = ("prefill", "decoding", "training", "other")


def report(results: dict[str, dict[str, Any]]) -> None:
    summary = Table("prompts", "tokens", "speed", "range", "token limit", "TRL GB", "fast GB", "memory", "growth")
    phases = Table("prompts", "trainer", "micro-batch", *PHASES, "step", "growth MB", title="Seconds a step")
    notes = []
    for workload, result in results.items():
        stock, fast = (
            {name: statistics.mean(s[name] for s in result[side]) for name in result[side][0]} for side in SIDES
        )
        ratios = [a["total"] / b["total"] for a, b in zip(result["TRL"], result["fast"], strict=True)]
        prompt, completion = fast["prompt_tokens"], fast["completion_tokens"]
        peaks, growths = ([result[side][-1][name] for side in SIDES] for name in ("memory", "growth"))
        summary.add_row(
            workload,
            f"{prompt / fast['rows']:.0f} + {completion / fast['rows']:.0f}",
            f"{stock['total'] / fast['total']:.2f}×",
            f"{min(ratios):.2f}–{max(ratios):.2f}",
            f"{(prompt + completion) / (fast['distinct_prompt_tokens'] + completion):.2f}×",
            *(f"{peak / 1e9:.2f}" for peak in peaks),
            *(f"{ours / theirs:.2f}×" if theirs > 0 else "" for theirs, ours in (peaks, growths)),
        )
        for side, mean, growth in zip(SIDES, (stock, fast), growths, strict=True):
            seconds = (f"{mean[name]:.2f}" for name in (*PHASES, "total"))
            phases.add_row(workload, side, f"{mean['micro_batch']} of {mean['rows']}", *seconds, f"{growth / 1e6:.0f}")
        notes += [f"On {workload}, our trainer took TRL's path: {reason}." for reason in result["fallbacks"]]
    console = Console(width=120, highlight=False, markup=False)
    console.print(result["setup"], summary, phases, *notes, sep="\n")


def describe_operators(counts: dict[str, int]) -> str:
    return f"Operator calls for a decoded token: TRL {counts['TRL']:,}, fast {counts['fast']:,}"
