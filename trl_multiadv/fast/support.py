"""The parts of a model, and what the fast path does not cover: each obstacle is a reason, or None."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from peft import PeftConfig
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel

from .recurrent import is_recurrent

_LAYER_TYPES = {"full_attention", "sliding_attention", "indexed_attention", "linear_attention", "conv"}
_LIBRARIES = ("trl_multiadv", "transformers", "trl", "peft", "deepspeed")


class Unsupported(Exception):
    """The model turned out to do something that the fast path does not reproduce."""


def in_one_line(problem: Exception) -> str:
    return f"{type(problem).__name__}: {' '.join(str(problem).split())}"


def transformer_of(model: Any) -> PreTrainedModel:
    """The transformers model inside a PEFT wrapper, or the model itself."""
    return model if isinstance(model, PreTrainedModel) else model.get_base_model()


def backbone_of(model: nn.Module) -> nn.Module:
    return transformer_of(model).base_model


def head_of(model: nn.Module) -> nn.Linear:
    return transformer_of(model).get_output_embeddings()


def adapters_of(model: nn.Module) -> Mapping[str, PeftConfig]:
    return getattr(model, "peft_config", {})


@contextmanager
def diverted(
    model: nn.Module, hand_on: Callable[[Tensor], Tensor], inputs: Mapping[str, object] | None = None
) -> Iterator[list[Tensor]]:
    """Collect the backbone's last hidden states, and give the head `hand_on` of them. `inputs` replace its own."""
    backbone, found = backbone_of(model), []

    def swap_inputs(module: nn.Module, args: tuple, kwargs: dict[str, object]) -> tuple[tuple, dict[str, object]]:
        return ((), {**kwargs, **inputs}) if inputs else (args, kwargs)

    def swap_output(module: nn.Module, args: tuple, output: dict[str, Tensor]) -> None:
        found.append(output["last_hidden_state"])
        output["last_hidden_state"] = hand_on(found[-1])

    with (
        backbone.register_forward_pre_hook(swap_inputs, prepend=True, with_kwargs=True),
        backbone.register_forward_hook(swap_output),
    ):
        yield found


def adapter_obstacle(model: nn.Module) -> str | None:
    for adapter in adapters_of(model).values():
        if adapter.peft_type != "LORA" or getattr(adapter, "alora_invocation_tokens", None):
            return "the adapter is not a LoRA that treats all tokens alike"
    return None


def hook_obstacle(model: nn.Module) -> str | None:
    """A captured step calls no hook. Those that we and the libraries add keep nothing from one step to the next."""
    for name, module in model.named_modules():
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
            if str(getattr(hook, "__module__", "")).partition(".")[0] not in _LIBRARIES:
                return f"{name or 'the model'} has a forward hook"
    return None


def model_obstacle(model: Any) -> str | None:
    transformer = transformer_of(model)
    config = transformer.config.get_text_config()
    if others := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        return f"the model has {' and '.join(sorted(others))} layers"
    is_hybrid = any(map(is_recurrent, transformer.modules()))  # Such a model says that it is not compatible.
    if getattr(transformer, "_is_stateful", False) and not is_hybrid:
        return "the model has recurrent layers of an unknown kind"
    if not (is_hybrid or transformer.is_backend_compatible()):
        return f"{type(transformer).__name__} does not use transformers' attention interface"
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if parameters.get("rope_type") in ("dynamic", "longrope"):
            return f"{parameters['rope_type']} rotary embeddings depend on the padded length"
    return None


# Options that call the model themselves or choose another cache or output, each with the value that turns it off.
_NEUTRAL_GENERATION_OPTIONS = {
    "cache_implementation": "dynamic",
    "guidance_scale": 1.0,
    "num_return_sequences": 1,
    "prefill_chunk_size": None,
    "return_dict_in_generate": False,
    "token_healing": False,
}


def generation_obstacle(config: GenerationConfig) -> str | None:
    if (mode := config.get_generation_mode().value) not in ("sample", "greedy_search"):
        return f"the generation mode is {mode}"
    for option, neutral in _NEUTRAL_GENERATION_OPTIONS.items():
        if getattr(config, option, None) not in (None, neutral):
            return f"the generation option {option} is set"
    return None
