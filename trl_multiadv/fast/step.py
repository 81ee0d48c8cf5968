"""One decoding step of fixed shape. Each call reads and writes the same tensors, and keeps nothing in Python."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor
from transformers import PreTrainedModel

from .attention import Kernel, model_inputs
from .cache import Kind, Layout, Store
from .recurrent import Mixer, State


@dataclass(frozen=True)
class Step:
    model: PreTrainedModel
    tokens: Tensor  # [rows, 1], for the caller to fill.
    positions: Tensor
    layouts: Mapping[Kind, Layout]
    stores: list[tuple[Kind, Store]]  # In the order in which the layers run.
    states: list[State]

    def __call__(self) -> Tensor:
        """Append `tokens` to the cache, and return the logits that follow them."""
        layers = _Layers(self)
        logits = self.model(**model_inputs(layers, self.tokens, self.positions)).logits[:, -1]
        self.positions.add_(1)
        for layout in self.layouts.values():
            layout.advance()
        return logits


class _Layers:
    """Hands each layer of one forward pass its store or its state."""

    def __init__(self, step: Step) -> None:
        self._layouts, self._stores, self._states = step.layouts, iter(step.stores), iter(step.states)
        self._masks: dict[Kind, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        kind, store = next(self._stores)
        layout = self._layouts[kind]
        if kind not in self._masks:
            self._masks[kind] = layout.mask(query)
        return layout.attend(store, query, key, value, self._masks[kind], kernel)

    def recur(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        return mixer(hidden, next(self._states))
