"""Fewer calls for each decoded token, from a scratch copy of the linear layers that lasts for one generation.

Linear layers that read the same tensor become one product, together with their adapters, and a root-mean-square norm
becomes one call. Which ones is found by watching a forward pass, so no architecture is named.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from peft.tuners import lora
from torch import Tensor, nn

from . import onednn
from .linears import Adapter, Forward, adapter_of, is_taken, replaced

SCRATCH_BYTES = 2**31  # Layers beyond this stay as they are. In larger models, calls are a smaller part of the cost.


class _Member(NamedTuple):
    module: nn.Module
    base: nn.Linear
    adapter: Adapter | None
    dtype: torch.dtype  # Of its output, which under autocast is not its weight's.


@dataclass
class Findings:
    groups: list[list[_Member]] = field(default_factory=list)
    norms: dict[nn.Module, Forward] = field(default_factory=dict)


@contextmanager
def observed(model: nn.Module) -> Iterator[Findings]:
    """What the forward pass within the block shows."""
    findings, seen = Findings(), set[nn.Module]()
    last: Tensor | None = None

    def linear(
        base: nn.Linear, adapter: Adapter | None, module: nn.Module, args: tuple[Tensor], output: Tensor
    ) -> None:
        nonlocal last
        if len(args) == 1 and module not in seen:
            if args[0] is not last:
                findings.groups.append([])
            findings.groups[-1].append(_Member(module, base, adapter, output.dtype))
            seen.add(module)
            last = args[0]

    def norm(forward: Forward, module: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> None:
        if len(args) == 1 and args[0].dtype == output.dtype == module.weight.dtype:
            # The tolerance allows for roundings, and not for another formula, such as a scale of 1 + weight.
            own, theirs = forward(args[0][..., -1:, :]).float(), output[..., -1:, :].float()
            if (own - theirs).norm() <= 4 * torch.finfo(output.dtype).eps * theirs.norm():
                findings.norms[module] = forward

    with ExitStack() as hooks:
        for module in _outermost(model):
            if parts := _plain_linear(module):
                hooks.enter_context(module.register_forward_hook(partial(linear, *parts)))
            elif forward := _as_rms_norm(module):
                hooks.enter_context(module.register_forward_hook(partial(norm, forward)))
        yield findings
    last = None


def _outermost(module: nn.Module) -> Iterator[nn.Module]:
    """The modules that hold weights, without looking inside an adapted layer."""
    children = [] if isinstance(module, lora.LoraLayer) else list(module.children())
    if not children and not is_taken(module):
        yield module
    for child in children:
        yield from _outermost(child)


def _plain_linear(module: nn.Module) -> tuple[nn.Linear, Adapter | None] | None:
    base, adapter = module, None
    if isinstance(module, lora.Linear):
        base, adapter = module.base_layer, adapter_of(module)
        if not adapter or module.disable_adapters or (adapter.dropout and adapter.dropout.training):
            return None
    if type(base) is not nn.Linear or type(base.weight) is not nn.Parameter or is_taken(base):
        return None
    return base, adapter


def _as_rms_norm(module: nn.Module) -> Forward | None:
    weight, eps = getattr(module, "weight", None), getattr(module, "variance_epsilon", getattr(module, "eps", None))
    if not type(module).__name__.endswith("RMSNorm") or type(weight) is not nn.Parameter or weight.ndim != 1:
        return None
    return partial(torch.rms_norm, normalized_shape=weight.shape, weight=weight, eps=eps) if eps else None


@contextmanager
def fused(findings: Findings) -> Iterator[None]:
    """The stored weights are only read."""
    room = SCRATCH_BYTES
    with ExitStack() as stack:
        for module, forward in findings.norms.items():
            stack.enter_context(replaced(module, "forward", forward))
        for group in findings.groups:
            _, base, adapter, dtype = group[0]
            size = sum(member.base.weight.numel() for member in group) * dtype.itemsize
            gains = len(group) > 1 or adapter or dtype != base.weight.dtype or onednn.suits(base.weight)
            if not gains or size > room:
                continue
            joined, room = _Joined(group), room - size
            for place, member in enumerate(group):
                stack.enter_context(replaced(member.module, "forward", partial(joined.output, place)))
        yield


class _Joined:
    """Linear layers with one input, as one product."""

    @torch.no_grad()
    def __init__(self, group: list[_Member]) -> None:
        dtype, bases = group[0].dtype, [member.base for member in group]
        self._widths = [base.out_features for base in bases]
        weights: list[Tensor] = [base.weight for base in bases]
        biases: list[Tensor | None] = [base.bias for base in bases]
        self._up: Tensor | None = None
        if dtype.itemsize < 4 and any(member.adapter for member in group):
            # Half precision would round a small update away if it were added to the weights. So the adapters' first
            # halves join the product, and their second halves follow it.
            downs = [member.adapter.down.weight for member in group if member.adapter]
            weights, biases = [*weights, *downs], [*biases, *(None for _ in downs)]
            ups = [each.up.weight * each.scaling if each else base.weight[:, :0] for _, base, each, _ in group]
            self._up = torch.block_diag(*(up.to(dtype) for up in ups)).T
        weight, bias = torch.cat([part.to(dtype) for part in weights]), None
        if any(part is not None for part in biases):
            pairs = zip(weights, biases, strict=True)
            bias = torch.cat([weight.new_zeros(len(rows)) if part is None else part.to(dtype) for rows, part in pairs])
        if self._up is None:
            for rows, (_, _, adapter, _) in zip(weight.split(self._widths), group, strict=True):
                if adapter:
                    rows.addmm_(adapter.up.weight.to(dtype), adapter.down.weight.to(dtype), alpha=adapter.scaling)
        plain = partial(F.linear, weight=weight, bias=bias)
        self._product = onednn.prepacked(weight, bias) if onednn.suits(weight) else plain
        self._inputs: Tensor | None = None
        self._outputs: list[Tensor] = []

    def output(self, place: int, inputs: Tensor) -> Tensor:
        if place == 0 or inputs is not self._inputs:
            result = self._product(inputs)
            if self._up is not None:
                own, hidden = result.view(-1, result.size(-1)).split_with_sizes(list(self._up.shape[::-1]), dim=1)
                result = torch.addmm(own, hidden, self._up).view(*inputs.shape[:-1], -1)
            if len(self._widths) == 1:
                return result
            self._inputs, self._outputs = inputs, list(result.split_with_sizes(self._widths, dim=-1))
        return self._outputs[place]
