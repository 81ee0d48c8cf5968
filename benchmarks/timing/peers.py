"""TRL's other ways to generate, and how each way is made to write completions of given lengths."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor

from .workloads import BATCHING, STATIC, VLLM, Workload

VLLM_SHARE = 0.45  # Of the GPU's memory. TRL's default has no room for a 7B model's weights on 40 GB.
# The engine reports to no one, and listens only on this machine.
VLLM_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "MASTER_ADDR": "127.0.0.1",
}


def prepare_peer(peer: str | None, workload: Workload) -> dict[str, Any]:
    """The options of `GRPOConfig` that choose it."""
    if peer == BATCHING:
        # On a CPU it would take half of the machine's memory.
        small = {} if torch.cuda.is_available() else {"max_memory_percent": 0.02, "max_batch_tokens": 256}
        return {"use_transformers_continuous_batching": True, "transformers_continuous_batching_config": small}
    if peer == VLLM:
        os.environ.update(VLLM_VARIABLES)
        length = 2 * max(workload.prompts) + max(workload.completions)
        return {"use_vllm": True, "vllm_gpu_memory_utilization": VLLM_SHARE, "vllm_max_model_length": length}
    return {"cache_implementation": "static"} if peer == STATIC else {}


def ending_at(
    trainer: Any, lengths: list[int], on_first_token: Callable[[], None] = lambda: None
) -> AbstractContextManager[Any]:
    """Within this, the trainer's next completions have these lengths. The two engines do not call `on_first_token`."""
    if trainer.use_vllm:
        engine = trainer.vllm_generation.llm
        return mock.patch.object(engine, "generate", partial(_in_vllm, engine.generate, lengths))
    if trainer.use_transformers_continuous_batching:
        return _in_continuous_batching(lengths)
    early = min(lengths) < trainer.max_completion_length
    processor = _EndAt(lengths if early else [], trainer.processing_class.eos_token_id, on_first_token)
    generate = partial(trainer.model.generate, logits_processor=transformers.LogitsProcessorList([processor]))
    return mock.patch.object(trainer.model, "generate", generate)


class _EndAt(transformers.LogitsProcessor):
    """Make the end token each row's last. On the other steps it calls no operator."""

    def __init__(self, lengths: list[int], end_token: int, on_first_token: Callable[[], None]) -> None:
        self._lengths, self._end_token, self._on_first_token = lengths, end_token, on_first_token
        self._position = 0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        self._position += 1
        if self._position == 1:
            self._on_first_token()
        if rows := [row for row, length in enumerate(self._lengths) if length == self._position]:
            scores[rows] = -torch.inf
            scores[rows, self._end_token] = 0.0
        return scores


def _in_vllm(generate: Callable[..., Any], lengths: list[int], prompts: Any, sampling_params: Any, **kw: Any) -> Any:
    own = [sampling_params.clone() for _ in lengths]
    for each, length in zip(own, lengths, strict=True):
        each.max_tokens, each.ignore_eos = length, True
    return generate(prompts, sampling_params=own, **kw)


def _in_continuous_batching(lengths: list[int]) -> AbstractContextManager[Any]:
    manager = transformers.generation.ContinuousBatchingManager
    add = manager.add_request

    def add_with_length(self: Any, input_ids: list[int], request_id: str, **options: Any) -> Any:
        row = int(request_id.removeprefix("req_")) % len(lengths)
        return add(self, input_ids, request_id, **options | {"max_new_tokens": lengths[row], "eos_token_id": -1})

    return mock.patch.object(manager, "add_request", add_with_length)
