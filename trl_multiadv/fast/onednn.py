"""Float32 linear layers on an x86 CPU through oneDNN, with the operators that `torch.compile` emits.

Eager PyTorch uses MKL, which can leave a product with few rows on one thread, and on AMD's CPUs does without
AVX-512. Without AVX-512, MKL is the faster one on many rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SMALL = 2**16  # With fewer weights, the dearer call outweighs the gain.
FEW_ROWS = 32
AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def suits(weight: Tensor) -> bool:
    plain = weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous()
    return plain and weight.numel() >= SMALL and _available()


def _available() -> bool:
    backends = torch.backends
    return bool(backends.mkl.is_available() and backends.mkldnn.is_available() and backends.mkldnn.enabled)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, for a weight that `suits` or its transpose. What oneDNN cannot do is left to PyTorch."""
    if inputs.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return F.linear(inputs, weight, bias)
    if not AVX512:
        few = 1 < inputs.numel() // inputs.size(-1) <= FEW_ROWS and weight.is_contiguous()
        return (_swapped if few and not torch.is_grad_enabled() else F.linear)(inputs, weight, bias)
    if not torch.is_grad_enabled():
        return _product(inputs, weight, bias)
    if weight.requires_grad or (bias is not None and bias.requires_grad):
        return F.linear(inputs, weight, bias)
    if inputs.ndim == 2:
        return _Frozen.apply(inputs, weight, bias)
    return _Frozen.apply(inputs.reshape(-1, inputs.size(-1)), weight, bias).view(*inputs.shape[:-1], len(weight))


def prepacked(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """The layer without gradients, on a copy of its weights in the order in which the product reads them."""
    return partial(_product, weight=torch.ops.mkldnn._reorder_linear_weight(weight, None), bias=bias)


def _swapped(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN rearranges its second operand in each call, so the few rows go there."""
    flat = inputs.reshape(-1, inputs.size(-1)).contiguous()
    result = torch.ops.mkldnn._linear_pointwise.default(weight, flat, None, "none", [], "").T.contiguous()
    return (result if bias is None else result.add_(bias)).view(*inputs.shape[:-1], -1)


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN compiles and keeps half a megabyte for each shape, so rows are padded to one of 8 sizes an octave."""
    rows = inputs.numel() // inputs.size(-1)
    spare = -rows % (1 << max(rows.bit_length() - 4, 0))
    padded = F.pad(inputs.reshape(rows, -1), (0, 0, 0, spare)) if spare else inputs
    result = torch.ops.mkldnn._linear_pointwise.default(padded, weight, bias, "none", [], "")
    if not spare:
        return result
    # Unlike a slice, this is no view, so autograd lets the caller add to it in place.
    return result.resize_(*inputs.shape[:-1], result.size(-1))


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = ctx.saved_tensors
        return linear(gradients[0], weight.T), None, None
