"""Time whole training steps of stock GRPOTrainer and of MultiAdvTrainer, taking turns, and compare their memory."""

import argparse
import json
import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1]))  # A script sees only its own folder.

from benchmarks.timing.report import describe_operators, report
from benchmarks.timing.workers import Failed, Workers, use_one_gpu
from benchmarks.timing.workloads import (
    BATCHING,
    FILES,
    HYBRID_SHAPES,
    PEERS,
    REAL_SIZES,
    SMALL_SHAPES,
    VLLM,
    WORKLOADS,
    Settings,
    Workload,
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add, rows = parser.add_argument, {"type": int, "choices": (1, 2, 4, 8)}
    add("--data", type=Path, help=f"the folder that holds {' and '.join(FILES.values())}")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or a folder")
    add(
        "--workloads",
        nargs="+",
        choices=[*WORKLOADS, "shapes"],
        default=[*FILES, "short"],
        help=f"what to time; shapes stands for {', '.join(SMALL_SHAPES)}. Those, the hybrids, 1.5b and 7b have "
        "a model and sizes of their own",
    )
    add("--operators", action="store_true", help="count the operator calls for a decoded token, and time nothing")
    add("--repeats", type=int, default=3, help="timed steps for each trainer, after one to warm up")
    add("--groups", type=int, default=1, help="prompts in a step, each with 8 completions")
    add("--new-tokens", type=int, default=48, help="completion length for gsm8k and toolrl")
    add("--long-tokens", type=int, default=192, help="completion length for the short prompts")
    add("--trl-rows", **rows, help="rows in stock TRL's micro-batch, in place of 4 on toolrl and 2 on long")
    add("--fast-rows", **rows, help="rows in our micro-batch, in place of 8 on toolrl and 2 on long")
    add("--checkpointing", action="store_true", help="turn activation checkpointing on for both trainers")
    add("--beta", type=float, default=0.0, help="the KL coefficient; above 0 it adds a reference pass")
    add("--tied-every", type=int, default=0, metavar="N", help="give every Nth group advantages of 0")
    add("--stop-early", action="store_true", help="let completions end before their limit")
    add("--cpu-time", action="store_true", help="count CPU seconds on one thread, for a busy machine")
    add("--without-onednn", action="store_true", help="leave a CPU's matrix products to MKL on our side too")
    add("--peer", choices=PEERS, help="have TRL generate in this way")
    add("--cuda-graphs", action="store_true", help="turn on use_cuda_graphs on our side")
    add("--micro-batch-tokens", type=int, metavar="N", help="cut our training passes by tokens")
    add("--json", type=Path, help="also write every measurement to this file")
    arguments = parser.parse_args()
    for name in ("repeats", "groups", "new_tokens", "long_tokens", "micro_batch_tokens"):
        if (value := getattr(arguments, name)) is not None and value < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1")
    if arguments.stop_early and arguments.peer in (BATCHING, VLLM):
        parser.error(f"--stop-early cannot take --peer {arguments.peer}")
    if arguments.operators and (arguments.peer or arguments.cuda_graphs):
        parser.error("--operators counts the calls of plain decoding, and cannot take --peer or --cuda-graphs")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    names = [] if arguments.operators else arguments.workloads
    arguments.workloads = [name for given in names for name in (SMALL_SHAPES if given == "shapes" else [given])]
    for workload in FILES.keys() & arguments.workloads:
        if arguments.data is None or not (arguments.data / FILES[workload]).is_file():
            parser.error(f"{workload} needs --data, a folder with {FILES[workload]}; --workloads short needs no data")
    return arguments


def sized(name: str, arguments: argparse.Namespace) -> Workload:
    """A workload as the flags change it."""
    workload = WORKLOADS[name]
    if name in (*SMALL_SHAPES, *HYBRID_SHAPES, *REAL_SIZES):
        return workload
    if workload.text:
        workload = replace(workload, completions=(arguments.new_tokens if name in FILES else arguments.long_tokens,))
    if workload.trl_rows:
        ours, trls = arguments.fast_rows or workload.rows, arguments.trl_rows or workload.trl_rows
        workload = replace(workload, rows=ours, trl_rows=trls)
    return replace(workload, prompts=workload.prompts * arguments.groups)


def main() -> None:
    arguments = parse_arguments()
    settings = Settings(**{field.name: getattr(arguments, field.name) for field in fields(Settings)})
    results: dict[str, Any] = {}
    record: dict[str, Any] = {"format_version": 1, "results": results}
    use_one_gpu()
    try:
        with Workers() as workers:
            if arguments.operators:
                record["operators"] = workers.call("benchmarks.timing.operators:count_operators", settings)
                print(describe_operators(record["operators"]))
            for name in arguments.workloads:
                # Starting takes longer than a small shape does, so those share processes where a peak can be reset.
                if name not in SMALL_SHAPES or sys.platform != "linux":
                    workers.close()
                results[name] = workers.measure(name, sized(name, arguments), settings)
    except Failed as failure:
        advice = " Lower --trl-rows or --fast-rows." if "out of memory" in str(failure) else ""
        sys.exit(f"{failure}{advice}")
    finally:  # A later workload's failure does not lose the earlier ones.
        if results:
            report(results)
        if arguments.json and (results or "operators" in record):
            arguments.json.write_text(json.dumps(record, indent=2))


if __name__ == "__main__":
    main()
