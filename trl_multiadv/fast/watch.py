"""Find what would keep a decoding step from being captured as a CUDA graph, which freezes all that Python decided."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_KEPT_WHOLE = {aten.linear, aten.matmul, aten.rms_norm, aten.dropout, aten.scaled_dot_product_attention}
_UNDISPATCHED_READS = {Tensor.tolist, Tensor.numpy, Tensor.__array__}  # On a CPU, they call no operator.
_READS, _COPIES = "the model reads a value back in each step", "the model copies values between devices in each step"


class _Role(Enum):
    PLAIN = auto()
    COMPOSITE = auto()  # It is watched as its parts, one of which may read a value.
    READ = auto()
    INDEX = auto()  # With a boolean index, a read.
    COPY = auto()
    CONSTANT = auto()  # A tensor from Python's numbers.


@cache
def _role(operator: OpOverload) -> _Role:
    name = operator.overloadpacket
    if name in (aten.index, aten.index_put, aten.index_put_):
        return _Role.INDEX
    if name in (aten.to, aten._to_copy, aten.copy_):
        return _Role.COPY
    if name is aten.lift_fresh:
        return _Role.CONSTANT
    if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
        return _Role.READ
    whole = name in _KEPT_WHOLE or (operator.is_view and operator is not aten.narrow.Tensor)
    composite = operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return _Role.COMPOSITE if composite and not whole else _Role.PLAIN


class Watch(TorchDispatchMode):
    """Finds what rules out a capture of the calls within `watching`. They run as usual all the same."""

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
        role, kwargs = _role(operator), kwargs or {}
        if role is _Role.COMPOSITE:
            with self:
                return operator.decompose(*args, **kwargs)
        result = operator(*args, **kwargs)
        if self.obstacle is None:
            outputs = _tensors(result)
            if role is _Role.READ or (role is _Role.INDEX and any(_is_mask(index) for index in args[1])):
                self.obstacle = f"{_READS} ({operator.__name__})"
            elif outputs and self._crosses_devices(role, args, outputs[0]):
                self.obstacle = _COPIES
        return result

    def _crosses_devices(self, role: _Role, args: tuple, output: Tensor) -> bool:
        if role is _Role.COPY and any(isinstance(each, Tensor) and each.device != output.device for each in args[:2]):
            return True
        if output.device == self._device:
            return role is _Role.CONSTANT
        return bool(output.ndim) or not output.is_cpu  # An operator takes a number on the CPU without a copy.

    def _see_function(self, function: Callable[..., object]) -> None:
        if function in _UNDISPATCHED_READS:
            self.obstacle = self.obstacle or f"{_READS} ({function.__name__})"


class _Functions(TorchFunctionMode):
    def __init__(self, see: Callable[[Callable[..., object]], None]) -> None:
        self._see = see

    def __torch_function__(
        self, function: Callable[..., object], types: object, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        self._see(function)
        return function(*args, **kwargs or {})


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype == torch.bool


def _tensors(result: object) -> list[Tensor]:
    if isinstance(result, tuple | list):
        return [each for each in result if isinstance(each, Tensor)]
    return [result] if isinstance(result, Tensor) else []
