"""Checks of what training will change in a loaded model."""

from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn

from ...fast.support import transformer_of
from ..attach.libraries import Transformer


def check_trainable(model: nn.Module) -> None:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError(
            "Every weight of the model is frozen, so training would change nothing. Load an adapter with "
            "PeftModel.from_pretrained(..., is_trainable=True), or give its folder as the model."
        )


def tied_embeddings_warning(model: nn.Module) -> str | None:
    if not isinstance(model, PeftModel):
        return None
    base: Transformer = transformer_of(model)
    adapted = (isinstance(each, BaseTunerLayer) for each in (base.get_input_embeddings(), base.get_output_embeddings()))
    if not getattr(base.config, "tie_word_embeddings", False) or not any(adapted):
        return None
    return (
        "The adapter changes tied embeddings, so PEFT's merge_and_unload would give another model than the one "
        "trained. Merge it with `trl-multiadv merge`, which unties them."
    )
