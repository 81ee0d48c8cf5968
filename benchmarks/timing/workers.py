"""Each trainer lives in its own process, so that its peak memory is its own, and waits while the other takes a step.

This process imports no PyTorch: the workers find their tasks by name.
"""

import contextlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from .workloads import Settings, Workload

SIDES = ("TRL", "fast")


class Failed(Exception):
    """A task raised an error, lost its process or ran out of time."""


def use_one_gpu() -> None:
    """TRL would split a model over several, or refuse them."""
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def _serve(pipe: Connection) -> None:
    sys.stdout = sys.stderr
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            task, *arguments = pipe.recv()
            try:
                answer = pkgutil.resolve_name(task)(pipe, *arguments)
            except Exception:
                answer = Failed(traceback.format_exc())
            pipe.send(answer)


class Workers(contextlib.AbstractContextManager):
    """A process for each side, started when it is first needed. After `close` or a failure, new ones are.

    A deadline is on the clock of `time.monotonic`.
    """

    def __init__(self) -> None:
        self._running: dict[str, tuple[Any, Connection]] = {}

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for _, pipe in self._running.values():
            pipe.close()
        while self._running:
            process, _ = self._running.popitem()[1]
            process.join(1)  # A waiting one removes its temporary folder.
            process.kill()
            process.join()

    def call(self, task: str, *arguments: object, deadline: float | None = None) -> Any:
        """The result of `module:function`, called with a pipe and the arguments."""
        self._send("fast", (task, *arguments))
        return self._receive("fast", deadline)

    def measure(
        self,
        name: str,
        workload: Workload,
        settings: Settings,
        deadline: float | None = None,
        sides: Sequence[str] = SIDES,
    ) -> dict[str, Any]:
        result: dict[str, Any] = {side: [] for side in sides}
        for side in sides:
            self._send(side, ("benchmarks.timing.steps:take_steps", side, workload, settings))
        for side in sides:
            result["setup"] = self._receive(side, deadline)
        for repeat in range(settings.repeats + 1):
            for side in sides if repeat % 2 else reversed(sides):
                self._send(side, "step")
                step = self._receive(side, deadline)
                print(f"{name}, {side}, step {repeat or 'to warm up'}: {step['total']:.1f} s", file=sys.stderr)
                if repeat:
                    result[side].append(step)
        result["fallbacks"] = [reason for side in sides for reason in self._receive(side, deadline)]
        return result

    def _send(self, side: str, message: object) -> None:
        if side not in self._running:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            theirs.close()
            self._running[side] = process, ours
        with contextlib.suppress(ConnectionError):  # Receiving says what became of the process.
            self._running[side][1].send(message)

    def _receive(self, side: str, deadline: float | None) -> Any:
        process, pipe = self._running[side]
        try:
            in_time = pipe.poll(deadline and max(deadline - time.monotonic(), 0))
            answer = pipe.recv() if in_time else Failed("It ran out of time.")
        except (EOFError, ConnectionError):
            process.join()
            advice = " It may have run out of memory." if process.exitcode == -signal.SIGKILL else ""
            answer = Failed(f"It stopped with exit code {process.exitcode}.{advice}")
        if isinstance(answer, Failed):
            self.close()  # The other one may be in the middle of a task.
            raise Failed(f"The {side} trainer's process failed. {answer}")
        return answer
