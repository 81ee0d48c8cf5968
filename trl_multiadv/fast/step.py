"""One decoding step of fixed shape. Each call reads and writes the same tensors, and keeps nothing in Python."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from torch import Tensor
from transformers import PreTrainedModel

from .attention import Kernel, model_inputs
from .cache import Kind, Layout, Store


@dataclass(frozen=True)
class Step:
    model: PreTrainedModel
    tokens: Tensor  # [rows, 1], for the caller to fill.
    positions: Tensor
    layouts: Mapping[Kind, Layout]
    stores: list[tuple[Kind, Store]]  # In the order in which the layers run.

    def __call__(self) -> Tensor:
        """Append `tokens` to the cache, and return the logits that follow them."""
        layers = _Layers(self.layouts, self.stores)
        logits = self.model(**model_inputs(layers, self.tokens, self.positions)).logits[:, -1]
        self.positions.add_(1)
        for layout in self.layouts.values():
            layout.advance()
        return logits


class _Layers:
    """Hands each layer of one forward pass its store."""

    def __init__(self, layouts: Mapping[Kind, Layout], stores: Iterable[tuple[Kind, Store]]) -> None:
        self._layouts, self._stores = layouts, iter(stores)
        self._masks: dict[Kind, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        kind, store = next(self._stores)
        layout = self._layouts[kind]
        if kind not in self._masks:
            self._masks[kind] = layout.mask(query)
        return layout.attend(store, query, key, value, self._masks[kind], kernel)
