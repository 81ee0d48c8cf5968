"""A CUDA graph repeats a step's kernels on the same memory. So does a tape of its operators, which needs no GPU."""

import torch

from trl_multiadv.fast.watch import Watch, _Role, _role, _tensors


class Tape(Watch):
    def __init__(self, device):
        super().__init__(device)
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(operator, types, args, kwargs)
        outputs = [] if operator._schema.is_mutable else _tensors(result)
        is_view = outputs and args and torch.is_tensor(args[0]) and torch._C._is_alias_of(args[0], outputs[0])
        if _role(operator) is not _Role.COMPOSITE and not is_view:
            self.calls.append((operator, args, kwargs or {}, outputs))
        return result

    def replay(self):
        with torch.autocast("cpu", enabled=False):  # Its casts are among the calls.
            for operator, args, kwargs, outputs in self.calls:
                for output, value in zip(outputs, _tensors(operator(*args, **kwargs)), strict=False):
                    output.copy_(value)


def taped(step):
    """In place of `CudaGraphs`."""
    with (tape := Tape(step.tokens.device)).watching():
        logits = step()
    while True:
        yield logits
        logits = step() if tape.obstacle else tape.replay() or logits
