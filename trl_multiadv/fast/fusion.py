"""Fewer calls for each decoded token, from a scratch copy of the linear layers that lasts for one generation.

Linear layers that read the same tensor become one product, together with their adapters, and a root-mean-square norm
becomes one call. Without room for the copy, only the adapters are joined. Which layers qualify is found by
watching a forward pass, so no architecture is named.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from peft.tuners import lora
from torch import Tensor, nn

from ..replacing import replaced
from . import onednn
from .linears import Adapter, Forward, adapter_of, is_taken

SCRATCH_BYTES = 2**31  # Layers beyond this keep their own weights.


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
def fused(findings: Findings, copying: bool = True) -> Iterator[None]:
    """The stored weights are only read. Without `copying`, only those that every step would cast are copied."""
    room = SCRATCH_BYTES
    with ExitStack() as stack:
        for module, forward in findings.norms.items():
            stack.enter_context(replaced(module, "forward", forward))
        for group in findings.groups:
            _, base, adapter, dtype = group[0]
            size = sum(member.base.weight.numel() for member in group) * dtype.itemsize
            casts, packs = any(member.base.weight.dtype != dtype for member in group), onednn.suits(base.weight)
            product: Forward
            if size <= room and (casts or (copying and (len(group) > 1 or adapter or packs))):
                product, room = _Joined(group), room - size
            elif any(member.adapter for member in group) and not casts:
                product = _JoinedAdapters(group)
            else:
                continue
            shared = _Shared(product, [member.base.out_features for member in group])
            for place, member in enumerate(group):
                stack.enter_context(replaced(member.module, "forward", partial(shared.output, place)))
        yield


class _Shared:
    """Makes the outputs of a group's layers when the first of them is called."""

    def __init__(self, product: Forward, widths: list[int]) -> None:
        self._product, self._widths = product, widths
        self._inputs: Tensor | None = None
        self._outputs: Sequence[Tensor] = ()

    def output(self, place: int, inputs: Tensor) -> Tensor:
        if len(self._widths) == 1:
            return self._product(inputs)
        if place == 0 or inputs is not self._inputs:
            self._inputs, self._outputs = inputs, self._product(inputs).split_with_sizes(self._widths, dim=-1)
        output = self._outputs[place]
        if place == len(self._widths) - 1:
            self._inputs, self._outputs = None, ()
        return output


def _downs(group: list[_Member]) -> list[Tensor]:
    return [member.adapter.down.weight for member in group if member.adapter]


def _up(group: list[_Member]) -> Tensor:
    """[all ranks, all outputs]: the adapters' second halves, scaled."""
    ups = [each.up.weight * each.scaling if each else base.weight[:, :0] for _, base, each, _ in group]
    return torch.block_diag(*(up.to(group[0].dtype) for up in ups)).T


def _bias(weights: list[Tensor], biases: list[Tensor | None], dtype: torch.dtype) -> Tensor | None:
    if all(part is None for part in biases):
        return None
    pairs = zip(weights, biases, strict=True)
    return torch.cat([(rows.new_zeros(len(rows)) if part is None else part).to(dtype) for rows, part in pairs])


def _adder(weight: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    if onednn.suits(weight):
        return lambda result, inputs: result.add_(onednn.linear(inputs, weight))
    transposed = weight.detach().T
    return lambda result, inputs: result.addmm_(inputs, transposed)


class _JoinedAdapters:
    """The adapters of linear layers with one input, as two products. Each layer adds its own to the result in place."""

    @torch.no_grad()
    def __init__(self, group: list[_Member]) -> None:
        dtype, weights = group[0].dtype, [member.base.weight for member in group]
        self._down, self._up = torch.cat(_downs(group)).to(dtype), _up(group).T
        self._bias = _bias(list(weights), [member.base.bias for member in group], dtype)
        self._adders, self._widths = list(map(_adder, weights)), [len(weight) for weight in weights]

    def __call__(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(0, -2).to(self._down.dtype)
        result = F.linear(F.linear(flat, self._down), self._up, self._bias)
        for part, add in zip(result.split_with_sizes(self._widths, dim=1), self._adders, strict=True):
            add(part, flat)
        return result.view(*inputs.shape[:-1], -1)


class _Joined:
    """Linear layers with one input, as one product."""

    @torch.no_grad()
    def __init__(self, group: list[_Member]) -> None:
        dtype, bases = group[0].dtype, [member.base for member in group]
        weights: list[Tensor] = [base.weight for base in bases]
        biases: list[Tensor | None] = [base.bias for base in bases]
        self._up: Tensor | None = None
        if dtype.itemsize < 4 and any(member.adapter for member in group):
            # Half precision would round a small update away if it were added to the weights. So the adapters' first
            # halves join the product, and their second halves follow it.
            downs, self._up = _downs(group), _up(group)
            weights, biases = [*weights, *downs], [*biases, *(None for _ in downs)]
        weight, bias = torch.cat([part.to(dtype) for part in weights]), _bias(weights, biases, dtype)
        if self._up is None:
            for rows, (_, _, adapter, _) in zip(
                weight.split([base.out_features for base in bases]), group, strict=True
            ):
                if adapter:
                    rows.addmm_(adapter.up.weight.to(dtype), adapter.down.weight.to(dtype), alpha=adapter.scaling)
        plain = partial(F.linear, weight=weight, bias=bias)
        self._product = onednn.prepacked(weight, bias) if onednn.suits(weight) else plain

    def __call__(self, inputs: Tensor) -> Tensor:
        result = self._product(inputs)
        if self._up is None:
            return result
        own, hidden = result.view(-1, result.size(-1)).split_with_sizes(list(self._up.shape[::-1]), dim=1)
        return torch.addmm(own, hidden, self._up).view(*inputs.shape[:-1], -1)
