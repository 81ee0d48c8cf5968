"""Sample by the run's settings alone. `generate` fills each one that TRL leaves open from the model's own file."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from transformers import GenerationConfig

from ...fast.support import transformer_of
from ...replacing import replaced
from .adapter import ModelView
from .libraries import Transformer

# A model may have tokens that it must never write, such as the placeholder of an image.
_BARRED = "suppress_tokens"
_KEPT = ("bos_token_id", "eos_token_id", "pad_token_id", _BARRED)


def own_sampling(trl: ModelView, warn: Callable[[str], None]) -> AbstractContextManager[None]:
    model: Transformer = transformer_of(trl.unwrap(trl.model))
    kept = {name: getattr(model.generation_config, name) for name in _KEPT}
    if kept[_BARRED] and not trl.use_vllm and _BARRED not in (trl.args.generation_kwargs or {}):
        warn(
            f"The model's generation_config.json has {_BARRED}, so those {len(kept[_BARRED])} tokens are never "
            f"sampled. To allow them, set generation_kwargs: {{{_BARRED}: []}}."
        )
    return replaced(model, "generation_config", GenerationConfig(**kept))
