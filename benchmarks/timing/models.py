"""The models that are timed: a pretrained one, or random weights in a known shape, which need no download."""

from typing import Any

import torch
import transformers

from builders.tokenizer import tiny_tokenizer

from .workloads import QWEN, SMALL

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
SHAPES = {SMALL: (64, 128, 2, 4, 512), QWEN: (896, 4864, 24, 14, 151_936)}


def training_dtype() -> torch.dtype:
    native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def random_model(shape: str, dtype: torch.dtype) -> transformers.PreTrainedModel:
    """A Qwen2 on the GPU, if there is one. Its weights are the same numbers in bfloat16 and in float32."""
    config = transformers.Qwen2Config(
        **dict(zip(_SIZES, SHAPES[shape], strict=True)),
        num_key_value_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=True,
        pad_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # Casting to bfloat16 would also round the rotary frequencies, which loading a model does not.
    return model.float() if dtype == torch.float32 else model


def model_and_tokenizer(name: str) -> tuple[Any, Any]:
    """A pretrained model stays a name, for TRL to load."""
    if name in SHAPES:
        return random_model(name, training_dtype()), tiny_tokenizer()
    return name, transformers.AutoTokenizer.from_pretrained(name)
