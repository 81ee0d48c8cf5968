"""Keep a gradient that is not finite from the weights, and weights that are not finite from the disk."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from ..attach.adapter import ModelView

# Steps in a row. Under float16 the loss scale may have to halve many times.
PATIENCE, FLOAT16_PATIENCE = 10, 30
_REMEDY = "Lower learning_rate, raise a very low temperature, or train in bfloat16 or float32."


class Diverged(ValueError, FloatingPointError):
    """Training cannot go on. The checkpoints that it has saved are sound."""


class Finite:
    def __init__(self, trl: ModelView, warn: Callable[[str], None]) -> None:
        self._trl, self._warn = trl, warn
        self._skipped = self._taken = self._in_a_row = 0
        self._cleared: Tensor | None = None  # Whether a hook has met such a gradient in this step.

    @contextmanager
    def watching(self) -> Iterator[None]:
        """DeepSpeed and layerwise optimizers step within the backward pass, so there each gradient is screened."""
        trl = self._trl
        self._skipped = self._taken = self._in_a_row = 0
        early = trl.uses_deepspeed or any(kind in str(trl.args.optim).lower() for kind in ("layerwise", "lomo"))
        self._cleared = torch.zeros(1, device=trl.device) if early and not trl.args.fp16 else None
        with ExitStack() as hooks:
            for weight in trl.model.parameters() if self._cleared is not None else ():
                if weight.requires_grad:
                    hooks.enter_context(weight.register_hook(self._screen))
            yield
        if self._skipped and not self._taken and not trl.args.fp16:
            raise Diverged(f"No step had a finite gradient, so the model has not been trained. {_REMEDY}")
        self.check_weights()

    def check_gradient(self, norm: Tensor | float | None) -> None:
        """Before the optimizer's step, which passes over a weight without a gradient. All ranks have the same norm."""
        trl = self._trl
        is_finite = norm is None or math.isfinite(norm)
        if self._cleared is not None:
            is_finite = not trl.gather(self._cleared).any() and is_finite
            self._cleared.zero_()
        if is_finite:
            self._taken, self._in_a_row = self._taken + 1, 0
            return
        self._skipped, self._in_a_row = self._skipped + 1, self._in_a_row + 1
        if not trl.args.fp16:  # There the scaler skips the step, and overflows are its routine.
            trl.model.zero_grad(set_to_none=True)
            self._warn(f"A step's gradient was not finite, so it was left out. If grad_norm is often NaN: {_REMEDY}")
        if self._in_a_row >= (FLOAT16_PATIENCE if trl.args.fp16 else PATIENCE):
            raise Diverged(
                f"The gradient was not finite in {self._in_a_row} steps in a row, up to step "
                f"{trl.state.global_step + 1}, so training has stopped. {_REMEDY}"
            )

    def check_weights(self) -> None:
        """Every rank must call this. A finite gradient can still overflow a weight, or its optimizer's state."""
        trl = self._trl
        shards = (getattr(each, "ds_tensor", each) for each in trl.model.parameters() if each.requires_grad)
        finite = all((each.to_local() if isinstance(each, DTensor) else each).isfinite().all() for each in shards)
        if not trl.gather(torch.tensor([int(finite)], device=trl.device)).all():
            raise Diverged(
                f"Some weights are not finite after step {trl.state.global_step}, so they were not saved. {_REMEDY}"
            )

    def _screen(self, gradient: Tensor) -> Tensor:
        assert self._cleared is not None
        finite = gradient.isfinite().all()
        self._cleared += ~finite
        return gradient.where(finite, 0)
