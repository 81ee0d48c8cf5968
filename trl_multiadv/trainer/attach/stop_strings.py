"""End completions at `stop_strings`. For that `generate` needs the tokenizer, which TRL does not give it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial

import torch
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteriaList, StopStringCriteria

from ...replacing import replaced
from .adapter import SamplingView
from .libraries import Config

KEY = "stop_strings"


def stop_strings_of(generation_kwargs: object) -> list[str]:
    given = generation_kwargs.get(KEY) if isinstance(generation_kwargs, dict) else None
    strings = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(each and isinstance(each, str) for each in strings):
        raise ValueError(f"{KEY} must be text or a list of texts, none of them empty, but is {given!r}.")
    return strings


class StopStrings:
    """A completion keeps the token that completes the string, and gains no end token."""

    def __init__(self, trl: SamplingView) -> None:
        self._trl, strings = trl, stop_strings_of(trl.args.generation_kwargs)
        self._matches = StopStringCriteria(trl.tokenizer, strings) if strings else None
        if strings and trl.use_vllm:
            trl.rename_vllm_option(KEY, stop=strings, skip_special_tokens=False)

    def generating(self) -> AbstractContextManager[None]:
        trl = self._trl
        if self._matches is None or trl.use_vllm:
            return nullcontext()
        return replaced(trl.unwrap(trl.model_wrapped), "generate", partial(_generate, trl.generate, self._matches))

    def stopped(self, ids: list[int]) -> bool:
        return bool(self._matches is not None and ids and self._matches(torch.tensor([ids]), None))

    def unpadded(self, ids: list[int]) -> list[int]:
        """TRL cuts a row's padding only after an end token, and would train on it here."""
        end = len(ids)
        while self._matches is not None and end and ids[end - 1] == self._trl.tokenizer.pad_token_id:
            end -= 1
        return ids[:end] if end < len(ids) and self.stopped(ids[:end]) else ids


def _generate(
    generate: Callable[..., Tensor],
    matches: StopStringCriteria,
    input_ids: Tensor,
    generation_config: GenerationConfig,
    **inputs: object,
) -> Tensor:
    def in_completion(ids: Tensor, scores: object, **_: object) -> Tensor:
        return matches(ids[:, input_ids.size(1) :], scores)  # A match may not begin in the prompt.

    config: Config = copy(generation_config)
    config.stop_strings = None
    criteria = StoppingCriteriaList([in_completion])
    return generate(input_ids=input_ids, generation_config=config, stopping_criteria=criteria, **inputs)
