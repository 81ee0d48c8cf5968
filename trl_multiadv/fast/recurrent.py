"""Layers that carry a state along a row, such as linear attention and short convolutions.

transformers' own layer does the work. It reads each stem once, and hands its state, with the gradient, to each branch.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import cache_utils, masking_utils

TAKES_STATE = "trl_multiadv_takes_state"


def is_recurrent(module: nn.Module) -> bool:
    convolves = any(isinstance(child, nn.Conv1d) for child in module.children())
    return convolves and hasattr(module, "layer_idx") and "cache" in inspect.signature(module.forward).parameters


def is_indexed(module: nn.Module) -> bool:
    """Attention that first chooses its keys, as Qwen4's does. It takes no state, so it runs on whole rows."""
    return hasattr(module, "indexer") and hasattr(module, "is_causal")


class Grid(NamedTuple):
    """Packed tokens as rows, for one call of a layer."""

    places: Tensor  # [rows, columns], in the packed sequence. Padding has 0.
    mask: Tensor | None = None

    def take(self, packed: Tensor) -> Tensor:
        return F.embedding(self.places.to(packed.device), packed[0])


class State(cache_utils.LinearAttentionLayer):
    """One layer's. A backward pass reads it, so while gradients are recorded it is replaced and not overwritten."""

    def update_recurrent_state(self, recurrent_states: Any, state_idx: int = 0, **kwargs: Any) -> Tensor:
        if not torch.is_grad_enabled():
            return super().update_recurrent_state(recurrent_states, state_idx, **kwargs)
        self.recurrent_states[state_idx] = recurrent_states
        return recurrent_states


def rows_of(states: Sequence[State], rows: Tensor) -> State:
    """A new state, with these of the rows that the `states` have together."""

    def select(parts: list[Tensor]) -> Tensor:
        whole = torch.cat(parts)
        return F.embedding(rows.to(whole.device), whole.flatten(1)).view(-1, *whole.shape[1:])

    chosen = copy.copy(states[0])
    for name in ("conv_states", "recurrent_states"):
        parts = {key: [getattr(each, name)[key] for each in states] for key in getattr(chosen, name)}
        setattr(chosen, name, {key: None if own[0] is None else select(own) for key, own in parts.items()})
    return chosen


class Mixer(NamedTuple):
    """A layer that mixes the tokens of a row, in one forward pass of the model."""

    module: Any
    forward: Callable[..., Any]
    angles: Sequence[Tensor] = ()  # The rotary embeddings, for indexed attention.

    @property
    def takes_state(self) -> bool:
        return getattr(self.module, TAKES_STATE, False)

    def __call__(self, rows: Tensor, state: State | None = None, mask: Tensor | None = None) -> Tensor:
        cache = state and cache_utils.Cache(layers=[state] * (self.module.layer_idx + 1))
        return self.forward(rows, cache=cache, attention_mask=mask)

    def on(self, grid: Grid, packed: Tensor, state: State | None = None) -> Tensor:
        """[cells, features]."""
        rows, mask = grid.take(packed), None if grid.mask is None else grid.mask.to(packed.device)
        if not self.angles:
            return self(rows, state, mask).flatten(0, 1)
        mask = masking_utils.create_compression_mask(self.module.config, rows, mask)
        return self.forward(rows, tuple(map(grid.take, self.angles)), attention_mask=mask)[0].flatten(0, 1)


def can_take_state(mixer: Mixer, like: Tensor) -> bool:
    """Whether a row in two parts gives what it gives whole, and so does its gradient. Some kernels drop that."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            drawn = torch.randn(2, 1, 12, like.size(-1), generator=torch.Generator().manual_seed(0)).to(like)
            row, pull, state = drawn[0].requires_grad_(), drawn[1, :, 8:], State()
            mixer(row[:, :8], state)
            outputs = mixer(row)[:, 8:], mixer(row[:, 8:], rows_of([state], torch.zeros(1, dtype=torch.long)))
            whole, parted = (torch.autograd.grad(each, row, pull.to(each))[0].float() for each in outputs)
    except (RuntimeError, NotImplementedError):
        return False
    # A convolution does not reach the first four tokens, so their gradient comes through the state alone.
    pairs = [outputs, *zip(whole.split(4, 1), parted.split(4, 1), strict=True)]
    return all((a - b).float().norm() <= 0.1 * a.float().norm() + 1e-4 * whole.norm() for a, b in pairs)
