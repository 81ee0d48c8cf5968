"""Progress on standard error: one short line for each logged step, where the Trainer prints every metric."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback
from transformers.utils import logging

from ...credentials import masked
from ...printable import printable
from ...targets.bounds import Targets
from .processes import is_main_process


def say(message: str) -> None:
    if is_main_process():
        tqdm.write(printable(masked(message)), file=sys.stderr)


@contextmanager
def library_bars(*, hidden: bool) -> Iterator[None]:
    """Extend `disable_tqdm` to the bars that transformers shows as it loads and saves weights."""
    with ExitStack() as stack:
        if hidden and logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            stack.callback(logging.enable_progress_bar)
        yield


class Progress(TrainerCallback):
    def __init__(self, names: list[str], targets: Callable[[], Targets]) -> None:
        self.names, self.targets = names, targets
        self.bar: tqdm | None = None

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Opened here, and not as training begins, so that it follows the bars of the held-out scoring.
        if self.bar is None and not args.disable_tqdm and state.is_world_process_zero:
            self.bar = tqdm(total=state.max_steps, initial=state.global_step, desc="Training", leave=False)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.bar is not None:
            self.bar.total = state.max_steps  # `ensure_targets` may add steps.
            self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for prefix, kind in (("", "step"), ("eval_", "eval")):
            logs = {key.removeprefix(prefix): value for key, value in kwargs["logs"].items() if key.startswith(prefix)}
            figures = [self._figure(name, logs) for name in self.names if f"rewards/{name}/mean" in logs]
            if "completions/mean_length" in logs and "tokens" not in self.names:
                figures.append(f"tokens {logs['completions/mean_length']:.2f}")
            if figures and isinstance(args.kl_at_most, int | float) and logs.get("kl") is not None:
                figures.append(f"kl {logs['kl']:.3f} (at most {args.kl_at_most:g})")
            if figures and args.recorded_rollouts and "loss" in logs:  # The rewards are the dump's, and will not rise.
                figures.append(f"loss {logs['loss']:.3f}")
            if figures:
                say(f"{kind} {state.global_step:>{len(str(state.max_steps))}}/{state.max_steps}  {'  '.join(figures)}")

    def _figure(self, name: str, logs: Mapping[str, float | None]) -> str:
        if (mean := logs[f"rewards/{name}/mean"]) is None:
            return f"{name} -"
        if name not in self.targets():
            return f"{name} {mean:.2f}"
        low, high, met = (logs.get(f"targets/{name}/{figure}") for figure in ("low", "high", "met"))
        bounds = "" if low is None else f" [{low:.2f}, {high:.2f}]"
        return f"{name} {mean:.2f}{bounds} ({self.targets()[name]}: {'met' if met else 'missed'})"

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
