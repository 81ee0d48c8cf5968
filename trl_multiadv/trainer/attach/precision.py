"""Undo TRL's casts of the weights in training. With 8 bits of precision, bfloat16 rounds small updates away."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from .adapter import ModelView


def trained_weights(model: object) -> dict[Tensor, Tensor]:
    """Each trainable parameter's data, which a cast replaces but does not overwrite."""
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    return {parameter: parameter.data for parameter in parameters if parameter.requires_grad}


def restore_qlora_adapters(trl: ModelView, given: dict[Tensor, Tensor]) -> None:
    """Put the adapters of a quantized model back in float32, where PEFT keeps all others, with the `given` values."""
    quantized = any(getattr(trl.model, f"is_loaded_in_{bits}bit", False) for bits in (4, 8))
    # FSDP and ZeRO-3 gather parameters of one type, and DeepSpeed's optimizer has its own copy in float32.
    if not quantized or trl.is_fsdp_enabled or trl.zero_stage:
        return
    for name, parameter in trl.model.named_parameters():
        if parameter.requires_grad and "modules_to_save" not in name:  # Those are layers of the model, in its type.
            parameter.data = given.get(parameter, parameter.data).to(parameter.device, torch.float32)


@contextmanager
def model_preserved(trl: ModelView) -> Iterator[None]:
    """Continuous batching leaves the model in training mode, and under mixed precision in 16 bits."""
    if not trl.use_transformers_continuous_batching:
        yield
        return
    model, training = trl.model, trl.training
    parameters = [] if trl.is_fsdp_enabled else list(model.parameters())  # FSDP keeps its own views of them.
    gradients = [each.grad for each in parameters if each.grad is not None]
    tensors = [(tensor, tensor.data) for tensor in (*parameters, *gradients)]
    buffers = [(module, dict(module.named_buffers(recurse=False))) for module in model.modules()]
    try:
        yield
    finally:
        model.train(training)
        for tensor, data in tensors:
            if tensor.dtype != data.dtype:
                tensor.data = data
        for module, own in buffers:
            for name, buffer in own.items():
                setattr(module, name, buffer)
