"""The one saving in generation that needs no say in attention, and so serves any model with a plain cache."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from .packing import find_groups


@contextmanager
def shared_prefill(model: PreTrainedModel) -> Iterator[None]:
    """The model's next call runs each distinct row once. Its cache is then copied to all rows, as in beam search."""

    def select(module: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]] | None:
        hooks.close()
        ids, mask = kwargs.get("input_ids"), kwargs.get("attention_mask")
        # The cache's keyword differs between versions of transformers.
        cache = next((value for value in kwargs.values() if type(value) is DynamicCache), None)
        columns = {name: value for name, value in kwargs.items() if isinstance(value, Tensor) and value.ndim > 1}
        if ids is None or cache is None or any(v.shape[-2:] != ids.shape for v in columns.values()):
            return None
        groups, first = find_groups(ids, torch.ones_like(ids) if mask is None else mask)

        def spread(module: nn.Module, args: tuple, output: CausalLMOutputWithPast) -> None:
            hooks.close()
            cache.reorder_cache(groups)
            output["logits"] = output["logits"][groups.to(output["logits"].device)]

        hooks.enter_context(model.register_forward_hook(spread))
        return args, kwargs | {name: value[..., first, :] for name, value in columns.items()}

    with ExitStack() as hooks:
        hooks.enter_context(model.register_forward_pre_hook(select, with_kwargs=True))
        yield
