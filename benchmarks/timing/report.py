"""The measurements as tables."""

import statistics
from typing import Any

from rich.console import Console
from rich.table import Table

from .workers import SIDES

PHASES = ("prefill", "decoding", "training", "other")
TOKEN = ("ms a token", "ms to read weights")  # A token's time is that of generation over the longest completion.


def report(results: dict[str, dict[str, Any]]) -> None:
    summary = Table("prompts", "tokens", "speed", "range", "token limit", "TRL GB", "fast GB", "memory", "growth")
    phases = Table("prompts", "trainer", "micro-batch", *PHASES, "step", *TOKEN, "growth MB", title="Seconds a step")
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
            rows = f"{mean['micro_batch']} of {mean['rows']}"
            phases.add_row(workload, side, rows, *seconds, *_token(mean), f"{growth / 1e6:.0f}")
        notes += [f"On {workload}, our trainer fell back: {reason}." for reason in result["fallbacks"]]
    console = Console(width=120, highlight=False, markup=False)
    console.print(result["setup"], summary, phases, *notes, sep="\n")


def report_ways(size: str, steps: dict[str, dict[str, float]]) -> None:
    """One step for each way to run it. Speed and memory are relative to stock TRL's, if that ran."""
    table = Table("way", "generation", "training", "step", "speed", *TOKEN, "GB", "memory", title=f"Seconds at {size}")
    stock = steps.get("TRL")
    for way, step in steps.items():
        seconds = (f"{each:.2f}" for each in (step["prefill"] + step["decoding"], step["training"], step["total"]))
        speed = f"{stock['total'] / step['total']:.2f}×" if stock else ""
        share = f"{step['memory'] / stock['memory']:.2f}×" if stock else ""
        table.add_row(way, *seconds, speed, *_token(step), f"{step['memory'] / 1e9:.2f}", share)
    Console(width=120, highlight=False, markup=False).print(table)


def _token(step: dict[str, float]) -> list[str]:
    return [f"{step[name] * 1e3:.2f}" for name in ("token", "weights_read")]


def describe_operators(counts: dict[str, int]) -> str:
    return f"Operator calls for a decoded token: TRL {counts['TRL']:,}, fast {counts['fast']:,}"
