"""Cheaper forward passes for linear layers, in force only inside a `with` block. No weight is copied or changed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from peft.tuners import lora
from torch import Tensor, nn

BLOCK, FEW_ROWS, SMALL = 16, 32, 2**16

Forward = Callable[[Tensor], Tensor]


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Shadow a method on one object."""
    previous = vars(owner).get(name)
    vars(owner)[name] = value
    try:
        yield
    finally:
        if previous is None:
            del vars(owner)[name]
        else:
            vars(owner)[name] = previous


@contextmanager
def lean_linears(model: nn.Module, decoding: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        for module in model.modules():
            forward = None
            if is_taken(module):
                continue
            if isinstance(module, lora.Linear) and (adapter := adapter_of(module)):
                forward = _lora_forward(module, adapter)
            elif type(module) is nn.Linear and decoding and type(module.weight) is nn.Parameter:
                forward = blocked(module.weight, module.bias)
            if forward:
                stack.enter_context(replaced(module, "forward", forward))
        yield


def is_taken(module: nn.Module) -> bool:
    """Whether its `forward` is someone else's, such as Accelerate's for weights that live on another device."""
    return "forward" in vars(module) and not getattr(module.forward, "__module__", "").startswith(__package__)


class Adapter(NamedTuple):
    down: nn.Linear
    up: nn.Linear
    scaling: float
    dropout: nn.Module | None


def adapter_of(layer: lora.Linear) -> Adapter | None:
    """The layer's one adapter, if that is a plain LoRA."""
    active = layer.active_adapters
    if type(layer) is not lora.Linear or layer.merged or layer.lora_variant:
        return None
    if len(active) != 1 or (name := active[0]) not in layer.lora_A:
        return None
    down, up, dropout = layer.lora_A[name], layer.lora_B[name], layer.lora_dropout[name]
    if up.bias is not None or any(hasattr(module, "_hf_hook") for module in (down, up)):
        return None
    return Adapter(down, up, layer.scaling[name], dropout if getattr(dropout, "p", 0.0) > 0 else None)


def _lora_forward(layer: lora.Linear, adapter: Adapter) -> Forward:
    """Add the adapter's term in one product, without PEFT's bookkeeping and its two passes over the output."""
    original, base, active = layer.forward, layer.base_layer, list(layer.active_adapters)
    down_weight, up_weight, dropout = adapter.down.weight, adapter.up.weight, adapter.dropout
    add = Tensor.addmm_ if type(base) is nn.Linear else torch.addmm

    def forward(inputs: Tensor) -> Tensor:
        if layer.disable_adapters or layer.active_adapters != active:  # The reference pass.
            return original(inputs)
        flat = inputs.flatten(0, -2)
        result = base(flat)
        if not torch.is_autocast_enabled(flat.device.type):
            flat = _cast(flat, down_weight)
        hidden = F.linear(dropout(flat) if dropout else flat, down_weight)
        result = add(result, _cast(hidden, result), _cast(up_weight, result).T, alpha=adapter.scaling)
        return result.view(*inputs.shape[:-1], -1)

    return forward


def _cast(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor if tensor.dtype == like.dtype else tensor.to(like.dtype)


def blocked(weight: Tensor, bias: Tensor | None, space: Tensor | None = None) -> Forward | None:
    """MKL can leave a product with few rows on one thread. As a batch of narrow products, it uses them all.

    Given `space`, the weights are copied there, in the order in which those products read them.
    """
    plain = weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous()
    if not plain or len(weight) % BLOCK or weight.numel() < SMALL or not torch.backends.mkl.is_available():
        return None
    blocks = weight.detach().view(-1, BLOCK, weight.size(1)).mT
    count, features = len(blocks), weight.size(1)
    whole = weight.detach() if space is None else None
    if space is not None:
        blocks = space.view(blocks.shape).copy_(blocks)

    def forward(inputs: Tensor) -> Tensor:
        rows = inputs.numel() // features
        if whole is not None and (rows > FEW_ROWS or torch.is_autocast_enabled("cpu")):
            return F.linear(inputs, whole, bias)
        products = torch.bmm(inputs.reshape(rows, features).expand(count, -1, -1), blocks)
        result = products.transpose(0, 1).reshape(*inputs.shape[:-1], -1)
        return result if bias is None else result.add_(bias)

    return forward
