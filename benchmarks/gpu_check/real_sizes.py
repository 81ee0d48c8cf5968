"""Time a step at a GPU's sizes in every way to run it, one after another, so that each has the whole GPU."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from benchmarks.timing.workers import Failed, Workers
from benchmarks.timing.workloads import BATCHING, REAL_SIZES, SMALL, STATIC, VLLM, Settings, Workload

TOKENS = 8192  # In one of our passes, where they are cut by tokens.
# Each way's trainer and settings.
WAYS: dict[str, tuple[str, dict[str, Any]]] = {
    "TRL": ("TRL", {}),
    "fast": ("fast", {}),
    "graphs": ("fast", {"cuda_graphs": True}),
    "graphs and budget": ("fast", {"cuda_graphs": True, "micro_batch_tokens": TOKENS}),
    **{f"TRL with {peer}": ("TRL", {"peer": peer}) for peer in (BATCHING, STATIC, VLLM)},
}
NEEDS_GB = {"1.5b": 14, "7b": 38}  # In bfloat16, by estimate. Float32 needs twice as much.
# Ours and stock TRL come first at every size, so that a slow peer cannot use up their time.
PARTS = sorted(((size, way) for size in REAL_SIZES for way in WAYS), key=lambda part: "peer" in WAYS[part[1]][1])


def time_way(
    workers: Workers, machine: dict[str, Any], size: str, workload: Workload, way: str, deadline: float
) -> dict[str, Any]:
    """A peer that cannot run here is skipped, with the reason. Any fault of stock TRL's or of ours is a failure."""
    side, options = WAYS[way]
    settings, gpu = Settings(SMALL, repeats=1, checkpointing=True, **options), machine["gpu"]
    if gpu:
        needs = NEEDS_GB[size] * (1 if machine["dtype"] == "bfloat16" else 2)
        if gpu["free_memory"] < needs * 1e9:
            return {"skipped": f"It needs {needs} GB."}
        workers.close()
    elif size != REAL_SIZES[0] or settings.peer == VLLM:
        return {"skipped": "It needs a GPU."}
    else:
        workload, settings = replace(workload, model=SMALL), replace(settings, cuda_graphs=False)
    if settings.peer == VLLM and not find_spec("vllm"):
        return {"skipped": "vLLM is not installed."}
    try:
        result = workers.measure(f"{size}, {way}", workload, settings, deadline, sides=[side])
    except Failed as problem:
        if not settings.peer:
            raise
        return {"skipped": str(problem)}
    failures = [f"The trainer fell back: {reason}." for reason in result["fallbacks"]]
    return {"setup": result["setup"], "step": result[side][0], "failures": failures}
