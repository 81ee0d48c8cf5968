"""One trainer's side of a workload: it takes a step whenever it is told to, and answers with the measurements."""

import os
import time
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers
import trl

from . import memory
from .models import bytes_read
from .peers import ending_at
from .trainers import BRIEF_WARM_UP, TRAINERS, build_trainer, fallbacks
from .workloads import Settings, Workload


def take_steps(pipe: Connection, side: str, workload: Workload, settings: Settings) -> list[str]:
    """Returns the reasons for which the fast path was not taken."""
    cuda = torch.cuda.is_available()
    if settings.cpu_time:
        torch.set_num_threads(1)
    step: dict[str, float] = {}

    def now() -> float:
        if cuda:
            torch.cuda.synchronize()
        return time.process_time() if settings.cpu_time else time.perf_counter()

    class Timed(TRAINERS["fast" if workload.is_against_ourselves else side]):
        def _generate_single_turn(self, prompt_ids: Any, *args: Any, **kwargs: Any) -> Any:
            lengths = workload.lengths(BRIEF_WARM_UP and self.state.global_step == 0)
            marks = [now()]
            with ending_at(self, lengths, on_first_token=lambda: marks.append(now())):
                result = super()._generate_single_turn(prompt_ids, *args, **kwargs)
            end = now()
            if not settings.stop_early and (actual := [len(ids) for ids in result[0]]) != lengths:
                raise RuntimeError(f"The completions have {actual} tokens, where the workload sets {lengths}.")
            if not step["completion_tokens"]:  # The first turn.
                step.update(rows=len(prompt_ids), prompt_tokens=sum(map(len, prompt_ids)))
                step["distinct_prompt_tokens"] = sum(map(len, set(map(tuple, prompt_ids))))
            step["prefill"] += marks[-1] - marks[0]
            step["decoding"] += end - marks[-1]
            step["completion_tokens"] += sum(map(len, result[0]))
            step["token"] = (end - marks[0]) / max(map(len, result[0]))
            return result

        def training_step(self, *args: Any, **kwargs: Any) -> Any:
            loss = super().training_step(*args, **kwargs)
            step["training"] += now() - self.loss_started
            return loss

        def compute_loss(self, *args: Any, **kwargs: Any) -> Any:
            self.loss_started = now()
            return super().compute_loss(*args, **kwargs)

    class TakeTurns(transformers.TrainerCallback):
        def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
            self.loaded = memory.current()
            step["micro_batch"] = args.per_device_train_batch_size

        def on_step_begin(self, *_: Any, **__: Any) -> None:
            pipe.recv()
            step.update(training=0.0, prefill=0.0, decoding=0.0, completion_tokens=0)
            self.started = now()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            step["total"] = now() - self.started
            step["other"] = step["total"] - step["prefill"] - step["decoding"] - step["training"]
            step["memory"] = memory.peak()
            step["growth"] = step["memory"] - self.loaded
            if workload.release_memory:
                memory.release()
            pipe.send(step)

    bandwidth = memory.bytes_a_second(now)
    memory.reset_peak()
    with build_trainer(Timed, workload, settings, side == "fast") as trainer:
        trainer.add_callback(TakeTurns())
        step["weights_read"] = bytes_read(trainer.model) / bandwidth
        device = torch.cuda.get_device_name() if cuda else f"CPU, {torch.get_num_threads()} of {os.cpu_count()} threads"
        pipe.send(
            f"{device}; {trainer.model.dtype}; TRL {trl.__version__}, transformers {transformers.__version__}, "
            f"torch {torch.__version__}; pad_to_multiple_of={trainer.pad_to_multiple_of}"
        )
        trainer.train()
        return fallbacks(trainer)
