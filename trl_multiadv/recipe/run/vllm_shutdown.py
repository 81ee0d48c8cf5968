"""End a run's vLLM engine, and leave the process as the next run needs it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch.distributed as distributed

from ...replacing import replaced
from ...trainer.for_recipes import MultiAdvTrainer
from .processes import is_distributed

# TRL sets these for the engine. Accelerate would then take the next run on a GPU for one under a launcher.
_RENDEZVOUS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@contextmanager
def closing_vllm(build: Callable[[], MultiAdvTrainer]) -> Iterator[MultiAdvTrainer]:
    """The trainer from `build`. Dropping it would not do, since vLLM exempts it from garbage collection."""
    launched, variables = is_distributed(), {name: os.environ[name] for name in _RENDEZVOUS if name in os.environ}
    try:
        trainer = build()
        try:
            yield trainer
        except BaseException:
            if not launched:  # One rank that fails must not wait for the others.
                _close(trainer, keep_group=False)
            raise
        _close(trainer, keep_group=launched)
    finally:
        for name in _RENDEZVOUS:
            os.environ.pop(name, None)
        os.environ.update(variables)


def _close(trainer: MultiAdvTrainer, *, keep_group: bool) -> None:
    """vLLM destroys its own process groups, and then the default one, even if a launcher's ranks made that."""
    destroy = distributed.destroy_process_group

    def spare_default(group: distributed.ProcessGroup | None = None) -> None:
        if group is not None:
            destroy(group)

    with replaced(distributed, "destroy_process_group", spare_default) if keep_group else nullcontext():
        trainer.close_vllm()
