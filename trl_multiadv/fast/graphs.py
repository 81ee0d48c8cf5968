"""Repeat a step of fixed shape as a CUDA graph, without calling the model."""

from collections.abc import Callable, Iterator
from functools import cache

import torch
from torch import Tensor

from .step import Step
from .support import in_one_line
from .watch import Watch

Repeat = Callable[[Step], Iterator[Tensor]]
"""Takes a step again and again, and gives each one's logits. The next step may overwrite them."""


class CudaGraphs:
    """After a failure, which `report` is told of, this and all later steps run as they are."""

    def __init__(self, report: Callable[[str], object]) -> None:
        self._report, self._watched = report, False
        self.failure: str | None = None

    def __call__(self, step: Step) -> Iterator[Tensor]:
        yield self._warm_up(step)
        run: Callable[[], Tensor] = step
        try:
            run = step if self.failure else capturer(step.tokens.device).capture(step)
        except Exception as problem:  # A capture runs nothing, so the cache is as it was.
            self._fail(f"the capture failed ({in_one_line(problem)})")
        while True:
            yield run()

    def _warm_up(self, step: Step) -> Tensor:
        """Kernels are compiled and libraries started, which a capture must not do."""
        if self._watched:
            return step()
        # PyTorch cannot undo all of a capture that breaks off, so the usual causes are looked for first.
        watch, self._watched = Watch(step.tokens.device), True
        with watch.watching():
            logits = step()
        if watch.obstacle:
            self._fail(watch.obstacle)
        return logits

    def _fail(self, reason: str) -> None:
        self.failure = reason
        self._report(reason)


class _Capturer:
    """One device's graphs share a stream and a pool of memory, which holds one step's tensors and never the cache.

    `torch.cuda.graph` would wait for the device and empty the allocator at every capture.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._newest: torch.cuda.CUDAGraph | None = None  # It keeps the pool alive for the next one.

    def capture(self, step: Step) -> Callable[[], Tensor]:
        generator = torch.cuda.default_generators[self._device.index]
        untouched, main = generator.clone_state(), torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                graph, pool = torch.cuda.CUDAGraph(), self._newest.pool() if self._newest else None
                # The generator makes tensors here, which others' graphs write to outside inference mode.
                with torch.inference_mode(False):
                    # Other threads, such as NCCL's watchdog and the data loader's, go on calling CUDA.
                    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    logits = step()
                finally:
                    graph.capture_end()
        except BaseException:
            generator.graphsafe_set_state(untouched)  # Its own state would refuse to draw outside a capture.
            raise
        main.wait_stream(self._stream)
        self._newest = graph

        def repeat() -> Tensor:
            graph.replay()
            return logits

        return repeat


# Kept for the whole process: if the garbage collector destroyed a graph during a capture, that would fail.
capturer = cache(_Capturer)
