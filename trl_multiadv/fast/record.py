"""A step's operator calls with their tensors, to be made again without the model's Python.

The record works as a CUDA graph does: every tensor keeps its place in memory, so views cost nothing, and whatever the
step learnt from a tensor's values would be frozen into it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
# Other composite operators are watched as their parts, one of which may read a value.
_KEPT_WHOLE = {aten.linear, aten.matmul, aten.rms_norm, aten.dropout, aten.scaled_dot_product_attention}
_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = {aten.index, aten.index_put, aten.index_put_}
_UNDISPATCHED_READS = {Tensor.tolist, Tensor.numpy, Tensor.__array__}  # On a CPU, they call no operator.


class Watch(TorchDispatchMode):
    """Finds what rules out any replay of the calls within `watching`. They run as usual all the same."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self.obstacle: str | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _Functions(self._see_function), self:
            yield

    def __torch_dispatch__(
        self, operator: OpOverload, types: Sequence[type], args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if _is_composite(operator):
            with self:
                return operator.decompose(*args, **kwargs)
        result = operator(*args, **kwargs)
        if self.obstacle is None:
            outputs = _tensors(result)
            self.obstacle = self._obstacle(operator, args, outputs)
            self._see_operator(_Call(operator, args, kwargs, outputs), any(each is not Tensor for each in types))
        return result

    def _obstacle(self, operator: OpOverload, args: tuple, outputs: list[Tensor]) -> str | None:
        if operator.overloadpacket in _INDEXING:
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = _reads(operator)
        if reads:
            return f"the model reads a value back in each step ({operator.__name__})"
        # An operator takes a number on the CPU as an argument, with no copy.
        moved = any(each.device != self._device and (each.ndim or not each.is_cpu) for each in outputs)
        if operator in (aten._to_copy.default, aten.copy_.default):
            moved |= args[operator is aten.copy_.default].device != outputs[0].device
        if moved or (operator is aten.lift_fresh.default and outputs[0].device == self._device):
            return "the model copies values between devices in each step"
        return None

    def _see_function(self, function: Callable[..., object]) -> None:
        if function in _UNDISPATCHED_READS:
            self.obstacle = self.obstacle or f"the model reads a value back in each step ({function.__name__})"

    def _see_operator(self, call: "_Call", of_subclass: bool) -> None:
        pass


class Record(Watch):
    """Also keeps the calls, unless their results would take more than `room` bytes."""

    def __init__(self, device: torch.device, room: int) -> None:
        super().__init__(device)
        self._room = room
        self._calls: list[_Call] = []

    def replay(self) -> None:
        with torch.autocast(self._device.type, enabled=False):  # Its casts are among the calls.
            for operator, args, kwargs, outputs in self._calls:
                result = operator(*args, **kwargs)
                if len(outputs) == 1 and type(result) is Tensor:
                    outputs[0].copy_(result)
                elif outputs:
                    torch._foreach_copy_(outputs, _tensors(result))

    def _see_function(self, function: Callable[..., object]) -> None:
        super()._see_function(function)
        if function == Tensor.data_ptr:
            self.obstacle = self.obstacle or "the model runs a kernel that is no operator"

    def _see_operator(self, call: "_Call", of_subclass: bool) -> None:
        operator, args, _, outputs = call
        if of_subclass or torch.Tag.inplace_view in operator.tags:
            self.obstacle = self.obstacle or f"{operator.__name__} cannot be repeated on the same tensors"
        elif operator._schema.is_mutable:
            self._calls.append(call._replace(outputs=[]))
        elif outputs and not (args and isinstance(args[0], Tensor) and torch._C._is_alias_of(args[0], outputs[0])):
            self._calls.append(call)
            self._room -= sum(each.nbytes for each in outputs)
            if self._room < 0:
                self.obstacle = self.obstacle or "the step's tensors are too large to keep"


class _Call(NamedTuple):
    operator: OpOverload
    args: tuple
    kwargs: Mapping[str, object]
    outputs: list[Tensor]


class _Functions(TorchFunctionMode):
    def __init__(self, see: Callable[[Callable[..., object]], None]) -> None:
        self._see = see

    def __torch_function__(
        self, function: Callable[..., object], types: object, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        self._see(function)
        return function(*args, **kwargs or {})


@cache
def _is_composite(operator: OpOverload) -> bool:
    composite = operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return composite and operator.overloadpacket not in _KEPT_WHOLE


@cache
def _reads(operator: OpOverload) -> bool:
    return not _READS.isdisjoint(operator.tags)


def _tensors(result: object) -> list[Tensor]:
    return [each for each in (result if isinstance(result, tuple | list) else [result]) if isinstance(each, Tensor)]
