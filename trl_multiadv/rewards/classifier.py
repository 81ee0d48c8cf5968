"""Load a sequence classifier whole, in each process, and refuse a checkpoint that lacks its head."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..credentials import masked
from ..hub_kernels import kernels_on_request
from ..replacing import replaced

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

ACCESS_OPTIONS = ("cache_dir", "local_files_only", "token", "trust_remote_code")
_FILE_OPTIONS = (*ACCESS_OPTIONS, "revision", "subfolder")


def outline(name: str, options: Mapping[str, Any]) -> "PreTrainedModel":
    """The model without its weights, which takes no memory and shows whether the checkpoint has them all."""
    from transformers.models.auto import AutoModelForSequenceClassification

    bare = {"device_map": "meta", "quantization_config": None, "use_kernels": False, "output_loading_info": True}
    with _loading(name):
        model, found = AutoModelForSequenceClassification.from_pretrained(name, **{**options, **bare})
    if missing := sorted(found["missing_keys"]):
        kind = f" It was saved as {model.config.architectures[0]}." if model.config.architectures else ""
        raise ValueError(
            f"{masked(name)!r} is not a trained reward model or classifier: its checkpoint lacks {missing[0]!r}, so "
            f"its scores would be random.{kind} To have a language model score the text, use `judge`."
        )
    return model


def context_of(model: "PreTrainedModel") -> int | None:
    """RoBERTa's positions begin after that of its padding."""
    positions: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    tables = (each for name, each in model.named_modules() if name.endswith("position_embeddings"))
    padding = getattr(next(tables, None), "padding_idx", None)
    return positions if positions is None or padding is None else positions - padding - 1


def load_model(name: str, options: Mapping[str, Any], device: str | None) -> "PreTrainedModel":
    import torch
    from accelerate import PartialState
    from accelerate.state import is_initialized
    from transformers.models.auto import AutoModelForSequenceClassification

    place = torch.device(device or (PartialState().device if is_initialized() else "cpu"))
    defaults = {"dtype": torch.float32 if place.type == "cpu" else "auto", "device_map": {"": place}}
    with _loading(name):
        return AutoModelForSequenceClassification.from_pretrained(name, **{**defaults, **options}).eval()


def load_tokenizer(name: str, options: Mapping[str, Any]) -> "PreTrainedTokenizerBase":
    from transformers.models.auto import AutoTokenizer

    with _loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **{k: v for k, v in options.items() if k in _FILE_OPTIONS})
    tokenizer.truncation_side = "left"
    return tokenizer


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """While the policy is sharded, transformers would shard every model that loads, and nothing would gather this."""
    from accelerate.utils import patch_environment
    from transformers.integrations import deepspeed

    unsharded = replaced(deepspeed, "_hf_deepspeed_config_weak_ref", None)
    try:
        with unsharded, kernels_on_request(), patch_environment(FSDP_CPU_RAM_EFFICIENT_LOADING="false"):
            yield
    except (OSError, ValueError, RuntimeError) as error:
        raise ValueError(masked(f"Cannot load the reward model {name!r}: {error}")) from error
