import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from accelerate.utils import set_seed


@contextmanager
def isolated_rng(seed: int, device: torch.device, *, per_rank: bool = True) -> Iterator[None]:
    """Draw from `seed`, plus the rank if `per_rank`, and leave the generators that training draws from as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices, device_type = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    try:
        with torch.random.fork_rng(devices, device_type=device_type):
            set_seed(seed, device_specific=per_rank)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
