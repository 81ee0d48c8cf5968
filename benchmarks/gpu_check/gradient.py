"""Compare our gradient with TRL's on the same completions, in float32 and in bfloat16.

TRL's float32 gradient is the reference. In bfloat16, TRL's own distance from it sets the tolerance.
"""

import random
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import PrinterCallback
from trl import GRPOTrainer

from benchmarks.timing import memory
from benchmarks.timing.models import random_model
from benchmarks.timing.trainers import fallbacks
from builders.parity import ALPHABET, FastTrainer, build_trainer, script_completions

# Two prompts are longer than the completions and two shorter, since the packed pass treats those differently.
PROMPT_TOKENS, COMPLETION_TOKENS = (200, 120, 20, 5), 64
FLOAT32_TOLERANCE = 1e-3
ALLOWANCE = 2  # Our error in bfloat16 may be so many times TRL's.
USEFUL = 0.5  # A wider tolerance would accept half of the gradient for the whole.


def check_gradient(_: Connection, shape: str) -> dict[str, Any]:
    reference, _ = _gradient(GRPOTrainer, shape, torch.float32)
    errors, reasons = {}, set()
    for name, cls, dtype in [
        ("fast_float32", FastTrainer, torch.float32),
        ("trl_bfloat16", GRPOTrainer, torch.bfloat16),
        ("fast_bfloat16", FastTrainer, torch.bfloat16),
    ]:
        gradient, found = _gradient(cls, shape, dtype)
        errors[name] = float((gradient - reference).norm() / reference.norm())
        reasons.update(found)
    memory.release()
    verdict = judge(**errors)
    verdict["failures"] += [f"TRL's path was taken: {reason}." for reason in sorted(reasons)]
    return {"relative_errors": errors, **verdict}


def judge(fast_float32: float, trl_bfloat16: float, fast_bfloat16: float) -> dict[str, Any]:
    """The arguments are distances from the reference, over its norm. A NaN fails."""
    tolerances = {"float32": FLOAT32_TOLERANCE, "bfloat16": ALLOWANCE * trl_bfloat16}
    failures = [
        f"In {name}, our gradient is off by {error:.2g}, where {tolerance:.2g} is allowed."
        for (name, tolerance), error in zip(tolerances.items(), (fast_float32, fast_bfloat16), strict=True)
        if not error <= tolerance
    ]
    if not tolerances["bfloat16"] < USEFUL:
        failures.append(f"In bfloat16, TRL's own gradient is off by {trl_bfloat16:.2g}, too much to judge ours by.")
    return {"tolerances": tolerances, "failures": failures}


def _gradient(cls: type, shape: str, dtype: torch.dtype) -> tuple[torch.Tensor, list[str]]:
    memory.release()
    generator = random.Random(0)
    prompts = ["".join(generator.choices(ALPHABET, k=tokens)) for tokens in PROMPT_TOKENS]
    options = {
        "use_cpu": not torch.cuda.is_available(),
        "bf16": dtype == torch.bfloat16,
        "gradient_checkpointing": True,
        "max_completion_length": COMPLETION_TOKENS,
        "logging_strategy": "no",
    }
    with TemporaryDirectory() as folder:
        trainer = build_trainer(cls, Path(folder), random_model(shape, dtype), {"r": 16}, prompts, **options)
        for weight in trainer.model.parameters():  # PEFT rounds a new adapter to its model's precision.
            weight.data.copy_(weight.data.bfloat16())
        trainer.remove_callback(PrinterCallback)
        script_completions(trainer).train()
    return trainer.gradients.steps[0].cpu(), fallbacks(trainer)
