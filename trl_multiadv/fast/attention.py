"""An attention function, registered with transformers, that lets a layout decide which tokens see which.

Recurrent layers are handed to the layout too. Every other layer treats tokens one by one, in any order.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, PreTrainedModel

from .recurrent import TAKES_STATE, Grid, Mixer, can_take_state, is_indexed, is_recurrent
from .support import Unsupported

NAME = "trl_multiadv_layout"
CAPPED_QUERIES = 128
ALIGNMENT = 8  # Of a mask's rows, and of a head's features. A GPU's kernel copies anything else on each call.

# cuDNN is left out: it builds a new plan for each shape, and without padding the shapes rarely repeat.
_CUDA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass
class Kernel:
    """Dot-product attention with one layer's settings."""

    scale: float
    dropout: float
    window: int | None
    softcap: float | None
    sink: bool = False

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
        """Inputs are [batch, heads, tokens, features]. The mask is additive."""
        if self.sink:
            return self._with_sink(query, key, value, mask, causal)
        repeats = query.size(1) // key.size(1)
        # Given fewer key heads than query heads, a GPU has only its flash kernel, which needs half precision, Ampere
        # and no mask, and then the one that holds every score. The CPU's fused kernel takes them.
        if repeats > 1 and (self.softcap or not query.is_cpu):
            key, value = key.repeat_interleave(repeats, dim=1), value.repeat_interleave(repeats, dim=1)
        if self.softcap:
            return self._capped(query, key, value, mask, causal, self.softcap)
        grouped = query.size(1) != key.size(1)
        arguments = (query, key, value, mask, self.dropout, causal)
        if not query.is_cuda:
            return F.scaled_dot_product_attention(*arguments, scale=self.scale, enable_gqa=grouped)
        with sdpa_kernel(_CUDA_KERNELS):
            return F.scaled_dot_product_attention(*arguments, scale=self.scale)

    def _with_sink(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
        """A sink is one more key, whose value is 0. It reads its logit from the last feature of the query."""
        key, value, query = (F.pad(x, (0, 0, n, 0)) for x, n in ((key, 1), (value, 1), (query, int(causal))))
        key[:, :, 0, -1] += 1
        mask = None if mask is None else F.pad(mask, (1, 0))
        return replace(self, sink=False)(query, key, value, mask, causal)[:, :, int(causal) :]

    def _capped(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, cap: float
    ) -> Tensor:
        """No fused kernel caps scores. So they are made for a few queries at a time, and again in the backward pass."""

        def attend(query: Tensor, key: Tensor, value: Tensor, start: int) -> Tensor:
            rows = slice(start, start + CAPPED_QUERIES)
            if causal:
                key, value = key[:, :, : rows.stop], value[:, :, : rows.stop]
            scores = torch.tanh(query[:, :, rows] @ key.mT * (self.scale / cap)) * cap
            if causal:
                scores = scores + scores.new_full(scores.shape[-2:], -torch.inf).triu(start + 1)
            elif mask is not None:
                scores = scores + mask[:, :, rows]
            return F.dropout(scores.softmax(-1, dtype=torch.float32).to(value.dtype), self.dropout) @ value

        if query.size(2) <= CAPPED_QUERIES:
            return attend(query, key, value, 0)
        starts = range(0, query.size(2), CAPPED_QUERIES)
        return torch.cat([checkpoint(attend, query, key, value, start, use_reentrant=False) for start in starts], dim=2)


class Attending(Protocol):
    def attend(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        """Map [batch, heads, tokens, features] inputs to a [batch, tokens, heads, features] output."""

    def recur(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        """What a recurrent layer makes of [batch, tokens, features]."""


def additive(visible: Tensor, like: Tensor) -> Tensor:
    """Turn a boolean mask into the additive kind once, where the kernel would make and keep a copy in every layer."""
    *rows, width = visible.shape
    return like.new_zeros(*rows, width + -width % ALIGNMENT)[..., :width].masked_fill_(
        ~visible.to(like.device), -torch.inf
    )


def model_inputs(layout: Attending, input_ids: Tensor, position_ids: Tensor) -> dict[str, Any]:
    """The arguments that make a model, prepared by `install`, attend through `layout`."""
    # A 4D mask stops the model from building its own. An empty one fails loudly in a layer that tries to use it.
    unused = torch.empty((0, 0, 0, 0), dtype=torch.bool, device=input_ids.device)
    inputs = {"input_ids": input_ids, "position_ids": position_ids, "attention_mask": unused}
    return {**inputs, "use_cache": False, NAME: layout}


def install(model: PreTrainedModel) -> None:
    """Route the calls that carry a layout to our attention function, and leave all other calls alone.

    Changing the model's implementation around the forward pass would not do: activation checkpointing repeats
    each layer's call during the backward pass.
    """
    AttentionInterface.register(NAME, _attention)
    for module in model.modules():
        if hasattr(module, NAME):
            continue
        if mixers := [name for name, child in module.named_children() if is_recurrent(child) or is_indexed(child)]:
            module.register_forward_pre_hook(_hand_over)
            setattr(module, NAME, mixers)
        elif hasattr(module, "is_causal") and hasattr(module, "config") and not is_indexed(module):
            module.register_forward_pre_hook(_redirect, with_kwargs=True)
            module.register_forward_hook(_restore, always_call=True)
            setattr(module, NAME, True)
        elif hasattr(module, "rotary_emb") and any(map(is_indexed, module.modules())):
            module.register_forward_pre_hook(_without_index_mask, with_kwargs=True)
            setattr(module, NAME, True)


def _hand_over(layer: nn.Module, args: tuple) -> None:
    """Before each call, since transformers replaces these layers' `forward` whenever it swaps kernels."""
    for child in (getattr(layer, name) for name in getattr(layer, NAME)):
        if getattr(child.forward, "func", None) is not _mix:
            child.forward = partial(_mix, Mixer(child, child.forward))


def _mix(mixer: Mixer, /, hidden_states: Tensor, *args: Any, **kwargs: Any) -> object:
    if (layout := kwargs.get(NAME)) is None:
        return mixer.forward(hidden_states, *args, **kwargs)
    if is_indexed(mixer.module):
        return layout.recur(mixer._replace(angles=args[0]), hidden_states), None
    return layout.recur(mixer, hidden_states)


def _without_index_mask(model: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    return args, kwargs | ({"attention_mask": {"indexed_attention": None}} if NAME in kwargs else {})


class _Redirected:
    """A view of a model's config that names our attention function."""

    _attn_implementation = NAME

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


def _redirect(module: Any, args: tuple, kwargs: dict[str, Any]) -> None:
    _restore(module)  # A keyboard interrupt skips even the hooks that are always called.
    if NAME in kwargs:
        module.config = _Redirected(module.config)


def _restore(module: Any, *_: Any) -> None:
    if isinstance(module.config, _Redirected):
        module.config = module.config.original


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    layout = kwargs[NAME]
    config = module.config.original
    if isinstance(layout, Inspection):
        layout.inspect(module, config, attention_mask, sliding_window, kwargs)
    if softcap and config._attn_implementation == "sdpa":
        softcap = None  # The versions of transformers that allow this pair ignore the cap.
    if not query.dtype == key.dtype == value.dtype:  # Under autocast, rotary embeddings promote queries and keys.
        query, key = query.to(value.dtype), key.to(value.dtype)
    kernel = Kernel(query.size(-1) ** -0.5 if scaling is None else scaling, dropout, sliding_window, softcap)
    if (sinks := kwargs.get("s_aux")) is None:
        return layout.attend(query, key, value, kernel), None
    logits = (sinks / kernel.scale).to(query).view(-1, 1, 1).expand(*query.shape[:-1], 1)
    query = torch.cat([F.pad(query, (0, ALIGNMENT - 1)), logits], dim=-1)
    key, value = (F.pad(each, (0, ALIGNMENT)) for each in (key, value))
    return layout.attend(query, key, value, replace(kernel, sink=True))[..., :-ALIGNMENT].contiguous(), None


class Inspection:
    """A layout that refuses whatever a comparison on a few short rows could miss."""

    def __init__(self, splits_rows: bool) -> None:
        self.layers, self._splits_rows = 0, splits_rows

    def inspect(self, module: Any, config: Any, mask: Tensor | None, window: int | None, extra: dict[str, Any]) -> None:
        if not module.is_causal or not getattr(config, "is_causal", True):
            raise Unsupported("the model's attention is not causal")
        if mask is None or mask.numel():
            raise Unsupported("the model builds its own attention mask")
        for name, value in extra.items():
            if isinstance(value, Tensor) and value.is_floating_point() and name != "s_aux":
                raise Unsupported(f"the model's attention takes an extra input, {name}")
        kinds = getattr(config, "layer_types", None)
        slides = not kinds or kinds[getattr(module, "layer_idx", self.layers)] == "sliding_attention"
        if (window or None) != ((getattr(config, "sliding_window", None) or None) if slides else None):
            raise Unsupported("the model does not tell its attention function about the sliding window")
        self.layers += 1

    def attend(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        return kernel(query, key, value, None, causal=True).transpose(1, 2).contiguous()

    def recur(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        self.layers += 1
        setattr(mixer.module, TAKES_STATE, self._splits_rows and not mixer.angles and can_take_state(mixer, hidden))
        return mixer.on(Grid(torch.zeros(1, 1, dtype=torch.long)), hidden)[None]


def inspect_attention(model: PreTrainedModel, splits_rows: bool = True) -> None:
    """Run one token, and raise `Unsupported` unless every layer is of a kind we know.

    Without `splits_rows`, recurrent layers take whole rows, so that each is called once in a pass.
    """
    install(model)
    inspection, zero = Inspection(splits_rows), torch.zeros((1, 1), dtype=torch.long, device=model.device)
    model(**model_inputs(inspection, zero, zero))
    if inspection.layers < model.config.get_text_config().num_hidden_layers:
        raise Unsupported("some of the model's layers do not use transformers' attention interface")
