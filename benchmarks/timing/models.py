"""The models that are timed: a pretrained one, or random weights in a known shape, which need no download."""

from typing import Any

import torch
import transformers

from builders.tokenizer import tiny_tokenizer

from .workloads import HYBRID, QWEN, QWEN_1_5B, QWEN_7B, SMALL, SMALL_HYBRID

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SHAPES = {
    SMALL: (64, 128, 2, 4, 2, 512),
    QWEN: (896, 4864, 24, 14, 2, 151_936),
    QWEN_1_5B: (1536, 8960, 28, 12, 2, 151_936),
    QWEN_7B: (3584, 18944, 28, 28, 4, 152_064),
    # Qwen3.5-0.8B's widths, with a sixth of its layers and of its vocabulary, so that TRL's side fits a small machine.
    HYBRID: (1024, 3584, 4, 8, 2, 41_376),
    SMALL_HYBRID: (64, 128, 4, 4, 2, 512),
}
_HYBRIDS = {
    name: {"head_dim": width, "linear_num_key_heads": heads, "linear_num_value_heads": heads}
    for name, width, heads in ((HYBRID, 256, 16), (SMALL_HYBRID, 16, 1))
}


def training_dtype() -> torch.dtype:
    native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def random_model(shape: str, dtype: torch.dtype) -> transformers.PreTrainedModel:
    """On the GPU, if there is one. Its weights are the same numbers in bfloat16 and in float32."""
    config = transformers.AutoConfig.for_model(
        "qwen3_5_text" if shape in _HYBRIDS else "qwen2",
        **_HYBRIDS.get(shape, {}),
        **dict(zip((*_SIZES, "vocab_size"), SHAPES[shape], strict=True)),
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=shape != QWEN_7B,
        pad_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # Casting to bfloat16 would also round the rotary frequencies, which loading a model does not.
    return model.float() if dtype == torch.float32 else model


def model_and_tokenizer(name: str, folder: str | None = None) -> tuple[Any, Any]:
    """A pretrained model stays a name, for TRL to load. Given a `folder`, a random one becomes a name too."""
    if name not in SHAPES:
        return name, transformers.AutoTokenizer.from_pretrained(name)
    model, tokenizer = random_model(name, training_dtype()), tiny_tokenizer()
    if folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folder or model, tokenizer


def bytes_read(model: Any) -> int:
    """Of the weights, for one token. Only a row of the embeddings is read, unless they are the head too."""
    embeddings, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    return sum(weight.nbytes for weight in model.parameters() if weight is head or weight is not embeddings)
