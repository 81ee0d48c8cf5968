"""Cheaper forward passes for linear layers, in force only inside a `with` block. No weight is copied or changed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from peft.tuners import lora
from torch import Tensor, nn

from ..replacing import replaced
from . import onednn

Forward = Callable[[Tensor], Tensor]


@contextmanager
def lean_linears(model: nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        for module in model.modules():
            forward = None
            if is_taken(module):
                continue
            if isinstance(module, lora.Linear) and (adapter := adapter_of(module)):
                forward = _lora_forward(module, adapter)
            elif type(module) is nn.Linear and type(module.weight) is nn.Parameter and onednn.suits(module.weight):
                forward = _onednn_forward(module)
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


def _onednn_forward(layer: nn.Linear) -> Forward:
    weight, bias = layer.weight, layer.bias
    return lambda inputs: onednn.linear(inputs, weight, bias)  # `is_taken` would not know a partial for ours.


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
