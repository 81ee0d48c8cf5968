"""Count the PyTorch operator calls that one decoded token takes. On a GPU, a small model's time goes into them."""

import itertools
import statistics
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import memory
from .peers import ending_at
from .trainers import TRAINERS, build_trainer
from .workloads import WORKLOADS, Settings

STEPS = 7


class _Counter(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        self.calls += 1
        return operator(*args, **kwargs or {})


def count_operators(_: Connection, settings: Settings) -> dict[str, int]:
    """For each trainer, the calls from one forward pass to the next, on a group of `gsm8k`'s shape."""
    memory.release()
    return {side: _count(cls, settings) for side, cls in TRAINERS.items()}


def _count(cls: type, settings: Settings) -> int:
    workload = replace(WORKLOADS["gsm8k"], text=None)
    rows, counter, marks = workload.generations, _Counter(), []
    with build_trainer(cls, workload, settings) as trainer:
        prompt = trainer.processing_class.encode(trainer.train_dataset[0]["prompt"])
        with (
            ending_at(trainer, [STEPS + 3] * rows),
            trainer.model.get_input_embeddings().register_forward_pre_hook(lambda *_: marks.append(counter.calls)),
            torch.inference_mode(),  # Outside it, as in TRL's loop, an operator such as `linear` counts as its parts.
            counter,
        ):
            trainer._generate_single_turn([prompt] * rows, None, {}, rows)
    return statistics.median(after - before for before, after in itertools.pairwise(marks[-STEPS - 1 :]))
