"""The hardware and the versions, and nothing that names a user or a host."""

import os
import platform
from importlib.metadata import distributions
from multiprocessing.connection import Connection
from typing import Any

import torch

import trl_multiadv
from benchmarks.timing.models import training_dtype

LIBRARIES = ("torch", "triton", "transformers", "trl", "peft", "accelerate")


def describe_machine(_: Connection) -> dict[str, Any]:
    gpu = None
    if torch.cuda.is_available():
        device = torch.cuda.get_device_properties(0)
        gpu = {
            "name": device.name,
            "capability": f"{device.major}.{device.minor}",
            "memory": device.total_memory,
            "free_memory": torch.cuda.mem_get_info()[0],
        }
    # The first copy of a library on the path is the one that is imported, and Triton may be absent.
    versions = {name: next((found.version for found in distributions(name=name)), None) for name in LIBRARIES}
    return {
        "gpu": gpu,
        "dtype": str(training_dtype()).removeprefix("torch."),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "versions": {
            "trl-multiadv": trl_multiadv.__version__,
            "python": platform.python_version(),
            "cuda": torch.version.cuda,
            **versions,
        },
    }
