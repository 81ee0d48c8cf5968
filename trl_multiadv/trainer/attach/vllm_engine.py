"""Keep vLLM's random draws and its copy of the weights in step with the run. Without vLLM, these do nothing."""

from contextlib import AbstractContextManager, nullcontext

import torch
from accelerate.utils import gather_object, set_seed

from ...randomness import isolated_rng
from .adapter import ModelView


def restore_seed(trl: ModelView) -> None:
    """A colocated engine seeds the whole process with its own number, so every run would make the same draws."""
    if ranks := _ranks_per_engine(trl):
        set_seed(trl.args.seed + trl.accelerator.process_index // ranks)


def common_draws(trl: ModelView) -> AbstractContextManager[None]:
    """Within this, the ranks of one engine draw alike.

    Under tensor parallelism each rank samples every token itself, from its process's generators, and nothing checks
    that they agree. Dropout, a reward or a seed for each rank is enough to part them.
    """
    ranks, rank = _ranks_per_engine(trl), trl.accelerator.process_index
    if ranks < 2:
        return nullcontext()
    seeds: list[int] = gather_object([int(torch.randint(2**32, ()))])
    return isolated_rng(seeds[rank - rank % ranks], trl.device, per_rank=False)


def expire_weights(trl: ModelView) -> None:
    """Send the weights again before the next generation. TRL does so only when the step's number has changed."""
    if trl.use_vllm:
        trl.step_in_vllm = -1


def _ranks_per_engine(trl: ModelView) -> int:
    """0 unless the engine runs in the training processes."""
    return trl.args.vllm_tensor_parallel_size if trl.use_vllm and trl.args.vllm_mode == "colocate" else 0
