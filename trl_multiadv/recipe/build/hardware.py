"""Choose the device and precision settings that a recipe leaves open."""

import os
from collections.abc import Mapping
from typing import Any

import torch


def hardware_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults for this machine that agree with whatever `settings` already say."""
    device = _accelerator()
    if device is None and is_sharded(settings) and "use_cpu" not in settings:
        raise ValueError(
            "FSDP and DeepSpeed need a GPU, and none is visible. Launch without them, or with plain data parallelism."
        )
    use_cpu = settings.get("use_cpu", device is None or _is_set("ACCELERATE_USE_CPU"))
    on_gpu = device is not None and not use_cpu

    launcher_asks_fp16 = os.environ.get("ACCELERATE_MIXED_PRECISION") == "fp16"
    fp16 = settings.get("fp16", on_gpu and launcher_asks_fp16 and not settings.get("bf16"))
    bf16 = settings.get("bf16")
    if bf16 is None:
        bf16 = on_gpu and not fp16 and _has_bf16(device)
    # Small updates vanish in bfloat16 weights, so only a frozen base model is loaded that way. PEFT keeps the
    # adapters in float32.
    dtype = settings.get("dtype", "bfloat16" if on_gpu and bf16 and settings.get("use_peft") else "float32")
    defaults = {
        "use_cpu": use_cpu,
        "bf16": bf16,
        "fp16": fp16,
        "dtype": dtype,
        "dataloader_pin_memory": on_gpu and device != "mps",
    }
    if settings.get("load_in_4bit") and is_sharded(settings) and dtype != "auto":
        defaults["bnb_4bit_quant_storage"] = dtype  # Only floating-point storage can be sharded.
    return defaults


def is_sharded(settings: Mapping[str, Any]) -> bool:
    """Whether the recipe or the launcher asks for FSDP or DeepSpeed."""
    return any(settings.get(name) or _is_set(f"ACCELERATE_USE_{name.upper()}") for name in ("fsdp", "deepspeed"))


def _accelerator() -> str | None:
    return torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else None  # type: ignore[union-attr]


def _has_bf16(device: str | None) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "xpu" and torch.xpu.is_bf16_supported()


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")
