"""On CUDA, transformers downloads kernels from the Hub unless it is told not to, so a run with local files can fail."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def kernels_on_request() -> Iterator[None]:
    """Models that load within this get kernels only by `use_kernels`, `kernel_config` or USE_HUB_KERNELS.

    TRL loads its policy, reference and reward models in several places, and may be given no config to carry the option.
    """
    from transformers import PreTrainedModel

    original = vars(PreTrainedModel)["from_pretrained"]

    def from_pretrained(kind: type, *args: Any, **options: Any) -> object:
        if "USE_HUB_KERNELS" not in os.environ and options.get("use_kernels") is None:
            options["use_kernels"] = bool(options.get("kernel_config"))
        return original.__func__(kind, *args, **options)

    PreTrainedModel.from_pretrained = classmethod(from_pretrained)
    try:
        yield
    finally:
        PreTrainedModel.from_pretrained = original
