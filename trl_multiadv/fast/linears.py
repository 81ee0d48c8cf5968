"""Cheaper forward passes for linear layers, in force only inside a `with` block. No weight is copied or changed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from peft.tuners import lora
from torch import Tensor, nn

BLOCK, FEW_ROWS = 16, 32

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
            if "forward" in vars(module):
                continue  # Someone else's, such as Accelerate's for weights that live on another device.
            if type(module) is lora.Linear:
                forward = _lora_forward(module)
            elif type(module) is nn.Linear and decoding:
                forward = _blocked_forward(module)
            if forward:
                stack.enter_context(replaced(module, "forward", forward))
        yield


def _lora_forward(layer: Any) -> Forward | None:
    """Add the adapter's term in one product, without PEFT's bookkeeping and its two passes over the output.

    Folding the adapter into the weights would need a second copy of them, and half precision would round it away.
    """
    active = list(layer.active_adapters)
    if len(active) != 1 or active[0] not in layer.lora_A or layer.merged or layer.lora_variant:
        return None
    (name,) = active
    base, down, up, dropout = layer.base_layer, layer.lora_A[name], layer.lora_B[name], layer.lora_dropout[name]
    if up.bias is not None or any(hasattr(module, "_hf_hook") for module in (down, up)):
        return None
    original, down_weight, up_weight, scaling = layer.forward, down.weight, up.weight, layer.scaling[name]
    drops = getattr(dropout, "p", 0.0) > 0
    add = Tensor.addmm_ if type(base) is nn.Linear else torch.addmm

    def forward(inputs: Tensor) -> Tensor:
        if layer.disable_adapters or layer.active_adapters != active:  # The reference pass.
            return original(inputs)
        flat = inputs.flatten(0, -2)
        result = base(flat)
        if not torch.is_autocast_enabled(flat.device.type):
            flat = _cast(flat, down_weight)
        hidden = F.linear(dropout(flat) if drops else flat, down_weight)
        result = add(result, _cast(hidden, result), _cast(up_weight, result).T, alpha=scaling)
        return result.view(*inputs.shape[:-1], -1)

    return forward


def _cast(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor if tensor.dtype == like.dtype else tensor.to(like.dtype)


def _blocked_forward(layer: nn.Linear) -> Forward | None:
    """MKL can leave a product with few rows on one thread. As a batch of narrow products, it uses them all."""
    weight, bias = layer.weight, layer.bias
    plain = type(weight) is nn.Parameter and weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous()
    if not plain or len(weight) % BLOCK or not torch.backends.mkl.is_available() or torch.is_autocast_enabled("cpu"):
        return None
    blocks = weight.detach().view(-1, BLOCK, weight.size(1)).mT
    count, features = len(blocks), weight.size(1)

    def forward(inputs: Tensor) -> Tensor:
        if inputs.numel() > FEW_ROWS * features:
            return F.linear(inputs, weight, bias)
        products = torch.bmm(inputs.reshape(-1, features).expand(count, -1, -1), blocks)
        result = products.transpose(0, 1).reshape(*inputs.shape[:-1], -1)
        return result if bias is None else result.add_(bias)

    return forward
