"""Run the GPU tests, compare the gradient with TRL's, time the workloads, and write one file of what was found."""

import argparse
import os
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.timing.report import describe_operators, report, report_ways
from benchmarks.timing.workers import Workers, use_one_gpu
from benchmarks.timing.workloads import (
    HYBRID,
    HYBRID_SHAPES,
    QWEN,
    REAL_SIZES,
    SMALL,
    SMALL_HYBRID,
    SMALL_SHAPES,
    WORKLOADS,
    Settings,
    Workload,
)

from .marked_tests import run_marked_tests
from .real_sizes import PARTS, time_way
from .record import Results

# At TRL's 30 tokens a second, a step of `long` takes 35 s, and one of the three others together 10 s.
ORDER = ("gsm8k", "toolrl", "short", *HYBRID_SHAPES, *SMALL_SHAPES, "long")
NO_GPU = "No GPU was found. This tiny run on the CPU shows that the check works, and nothing about any GPU."


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu_check", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=Path("runs/gpu-check.json"), help="the file to write")
    parser.add_argument("--seconds", type=int, default=2400, help="the time budget; one part may take a third of it")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    if arguments.output.is_dir():
        parser.error(f"--output must name a file, and {arguments.output} is a folder")
    return arguments


def isolate() -> None:
    """Give the processes that do the work one GPU, no hub, and no credential that an error could quote."""
    for name in [name for name in os.environ if re.search("TOKEN|KEY|SECRET|PASSW|PROXY", name.upper())]:
        del os.environ[name]
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    use_one_gpu()


def shrunk(workload: Workload) -> Workload:
    prompts = workload.prompts[: max(32 // workload.generations, 2)]
    prompts, completions = (tuple(size // 20 + 2 for size in sizes) for sizes in (prompts, workload.completions))
    workload = replace(workload, model=SMALL_HYBRID) if workload.model == HYBRID else workload
    return replace(workload, prompts=prompts, completions=completions, equal=min(workload.equal, 2))


def time_workload(workers: Workers, name: str, gpu: bool, deadline: float) -> dict[str, Any]:
    workload = replace(WORKLOADS[name], text=None)
    settings = Settings(QWEN if gpu else SMALL, repeats=2 if gpu and name != "long" else 1)
    result = workers.measure(name, workload if gpu else shrunk(workload), settings, deadline)
    return {**result, "failures": [f"TRL's path was taken: {reason}." for reason in result["fallbacks"]]}


def main() -> None:
    arguments = parse_arguments()
    isolate()
    parts = ["machine", "gradient", "tests", "operators", *ORDER, *map(", ".join, PARTS)]
    record = Results(arguments.output, arguments.seconds, parts)
    with Workers() as workers:
        machine = record.run("machine", partial(workers.call, "benchmarks.gpu_check.machine:describe_machine"))
        if not machine:  # Without PyTorch no other part can run.
            sys.exit(record.summary())
        gpu = machine["gpu"] is not None
        model = QWEN if gpu else SMALL
        record.content["scope"] = f"{machine['gpu']['name']}, {model} in {machine['dtype']}." if gpu else NO_GPU
        print(record.content["scope"], file=sys.stderr)
        record.run("gradient", partial(workers.call, "benchmarks.gpu_check.gradient:check_gradient", model))
        record.run("tests", partial(run_marked_tests, gpu))
        count = partial(workers.call, "benchmarks.timing.operators:count_operators", Settings(model))
        operators = record.run("operators", count)
        timed = {name: record.run(name, partial(time_workload, workers, name, gpu)) for name in ORDER}
        steps: dict[str, dict[str, Any]] = {size: {} for size in REAL_SIZES}
        for size, way in PARTS:
            workload = WORKLOADS[size] if gpu else shrunk(WORKLOADS[size])
            if found := record.run(f"{size}, {way}", partial(time_way, workers, machine, size, workload, way)):
                steps[size][way] = found["step"]
    if results := {name: result for name, result in timed.items() if result}:
        report(results)
    for size in filter(steps.get, steps):
        report_ways(size, steps[size])
    if operators:
        print(describe_operators(operators))
    print(record.summary())
    sys.exit(0 if record.content["passed"] else 1)


if __name__ == "__main__":
    main()
