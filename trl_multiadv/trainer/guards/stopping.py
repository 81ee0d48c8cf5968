"""Save a checkpoint when a signal asks the run to stop, and when half an hour of work is unsaved."""

import logging
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..attach.adapter import SavingView

SAVE_SECONDS = 30 * 60
_ECHO_SECONDS = 1  # A launcher passes on a signal that its processes may have had already.

logger = logging.getLogger(__name__)


class Stopping(TrainerCallback):
    """The ranks compare notes after each step, so a signal to one stops them all at the same step."""

    def __init__(self, trl: SavingView) -> None:
        self._trl = trl
        self._handlers: dict[int, Any] = {}  # Those that ours stand in for.
        self._signal, self._signal_time = 0, 0.0
        self._saved_step, self._saved_time, self._step_time = 0, 0.0, 0.0
        self._spare: Path | None = None  # The latest checkpoint that was saved by the clock.

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._signal, self._spare = 0, None
        try:
            yield
        finally:
            self._release()

    def on_train_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.on_save(args, state, control)

    def on_step_begin(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        """Until the first step there is nothing to save, and a signal acts at once."""
        self._step_time = time.monotonic()
        if not self._handlers and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)

    def on_save(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._saved_step, self._saved_time = state.global_step, time.monotonic()

    def on_train_end(self, args: object, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self._saved_step == state.global_step:  # What follows, such as held-out scoring, can be done again.
            self.check(lambda: None)
            self._release()

    def check(self, save: Callable[[], None], trial: object = None) -> None:
        """Every rank must call this, between two steps."""
        trl, now = self._trl, time.monotonic()
        default = trl.args.save_strategy == "steps" and trl.args.save_steps == TrainingArguments.save_steps
        # The next chance comes a step from now.
        due = default and 2 * now - self._step_time - self._saved_time >= SAVE_SECONDS
        flags = torch.tensor([[self._signal, due]])
        number, due = (flags if trl.args.world_size == 1 else trl.gather(flags.to(trl.device))).amax(0).tolist()
        folder = Path(trl.output_dir(trial)) / f"checkpoint-{trl.state.global_step}"
        if (number or due) and self._saved_step != trl.state.global_step:
            save()
            if trl.args.should_save and self._spare and str(self._spare) != trl.state.best_model_checkpoint:
                shutil.rmtree(self._spare, ignore_errors=True)
            self._spare = folder
        if not number:
            return
        trl.accelerator.wait_for_everyone()  # A launcher kills all ranks once the first has exited.
        if trl.accelerator.is_main_process:
            logger.warning("The run is unfinished. To go on from %s, set resume_from_checkpoint to true.", folder)
        if callable(handler := self._release().get(number)):
            handler(number, None)  # For Ctrl-C, Python's own raises KeyboardInterrupt.
        raise SystemExit(128 + number)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self._signal:
            self._signal, self._signal_time = number, time.monotonic()
            os.write(2, b"Stopping after this step, to save a checkpoint. A second signal stops at once.\n")
        elif self._trl.args.world_size == 1 or time.monotonic() - self._signal_time > _ECHO_SECONDS:
            self._release()
            signal.raise_signal(number)

    def _release(self) -> dict[int, Any]:
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return handlers
