"""Decide where the fast path can stand in for TRL's, and say once where it cannot."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from accelerate.utils import is_compiled_module
from torch import Tensor, nn
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from ..fast.attention import inspect_attention, install
from ..fast.decoding import decode
from ..fast.linears import lean_linears, replaced
from ..fast.logprobs import LogProbs, is_packable, packed_logprobs
from ..fast.self_check import check_decoding, check_scoring, failure_of
from ..fast.support import Unsupported, generation_obstacle, model_obstacle, transformer_of
from .adapter import TRL

logger = logging.getLogger(__name__)

_GENERATION, _SCORING, _EVERYTHING = "generation", "log-probabilities", "the whole step"


class FastPath:
    def __init__(self, trl: TRL) -> None:
        self._trl = trl
        self._until_backward: ExitStack | None = None
        self.verdicts: dict[str, str | None] = {}
        self.reasons: set[str] = set()

    @property
    def enabled(self) -> bool:
        """The same on every rank, so collective calls may depend on it. They must not depend on `can_pack`."""
        return getattr(self._trl.args, "use_fast_path", True) and self._setup_is_supported

    @contextmanager
    def step(self) -> Iterator[None]:
        try:
            with ExitStack() as self._until_backward:
                yield
        finally:
            self._until_backward = None

    def begin_loss(self) -> None:
        # Activation checkpointing repeats the layers in the backward pass, and must find them as they were.
        if self._until_backward and self.enabled:
            self._until_backward.enter_context(lean_linears(self._trl.model))

    def decoding(self, has_images: bool) -> AbstractContextManager[None]:
        """Within this, the model's `generate` runs each distinct prompt once."""
        trl = self._trl
        if not self.enabled or trl.use_vllm or trl.use_transformers_continuous_batching:
            return nullcontext()
        if has_images:
            self._fall_back(_EVERYTHING, "the batch has images")
            return nullcontext()
        return replaced(trl.unwrap(trl.model_wrapped), "generate", partial(self._generate, trl.generate))

    def logprobs(
        self,
        model: nn.Module,
        ids: Tensor,
        mask: Tensor,
        width: int,
        batch_size: int | None = None,
        compute_entropy: bool = False,
        **options: Any,
    ) -> LogProbs:
        plain = partial(self._trl.plain_logprobs, model)
        if not self.can_pack(ids, mask, width, options):
            return plain(ids, mask, width, batch_size=batch_size, compute_entropy=compute_entropy, **options)
        transformer = transformer_of(self._trl.unwrap(model))
        if model is self._trl.ref_model:
            install(transformer)
        size, support = batch_size or len(ids), options.get("sampling_mask")
        chunks = []
        for start in range(0, len(ids), size):
            rows = slice(start, start + size)
            candidates = None if support is None else support[rows]
            chunks.append(
                packed_logprobs(plain, transformer, ids[rows], mask[rows], width, compute_entropy, candidates)
            )
        logps, entropies = zip(*chunks, strict=True)
        return torch.cat(logps), torch.cat(entropies) if compute_entropy else None, None

    def can_pack(self, ids: Tensor, mask: Tensor, width: int, options: Mapping[str, object]) -> bool:
        if not self.enabled:
            return False
        if options.get("pixel_values") is not None:
            return self._fall_back(_EVERYTHING, "the batch has images")
        if options.get("compute_aux_loss"):
            return self._fall_back("the training pass", "the router's auxiliary loss counts every copy of a prompt")
        for name, value in options.items():
            if name not in ("sampling_mask", "compute_aux_loss") and value is not None:
                return self._fall_back(_SCORING, f"the batch has {name}")
        if not is_packable(mask, width):
            return self._fall_back(_SCORING, "a prompt is empty, or the attention mask has gaps")
        model = self._trl.unwrap(self._trl.model)  # Unwrapped, the check makes no collective call.
        plain, transformer = partial(self._trl.plain_logprobs, model), transformer_of(model)
        return self._passes(_SCORING, partial(check_scoring, plain, transformer, ids, mask, width), transformer)

    def _generate(self, generate: Callable[..., Tensor], **inputs: Tensor) -> Tensor:
        """Let `generate` turn the options into logits processors and stopping criteria, and run our loop with them."""
        mask = inputs["attention_mask"]

        def loop(
            model: PreTrainedModel,
            input_ids: Tensor,
            logits_processor: LogitsProcessorList,
            stopping_criteria: StoppingCriteriaList,
            **kwargs: GenerationConfig,
        ) -> Tensor:
            config = kwargs["generation_config"]
            if reason := generation_obstacle(config):
                raise Unsupported(reason)
            if not self._passes(_GENERATION, partial(check_decoding, model, input_ids, mask), model):
                raise Unsupported(self.verdicts[_GENERATION])
            with lean_linears(model, decoding=True):
                return decode(model, input_ids, mask, logits_processor, stopping_criteria, config)

        try:
            if not mask[:, -1].all():
                raise Unsupported("a prompt is empty")
            for name, value in inputs.items():
                if name not in ("input_ids", "attention_mask", "generation_config") and value.any():
                    raise Unsupported(f"the batch has {name}")
            return generate(**inputs, custom_generate=loop)
        except Unsupported as reason:
            self._fall_back(_GENERATION, str(reason))
        return generate(**inputs)

    @cached_property
    def _setup_is_supported(self) -> bool:
        """Read only from settings, so that every rank gets the same answer."""
        trl = self._trl
        compiled = trl.has_dynamo or trl.args.torch_compile or is_compiled_module(trl.model)
        obstacles = {
            "FSDP and ZeRO-3 make every forward pass a collective call": trl.is_fsdp_enabled or trl.zero_stage == 3,
            "tensor, context or sequence parallelism is on": trl.splits_layers,
            "a compiled model needs fixed shapes": compiled or trl.device.type in ("xla", "neuron"),
            "completions have tool turns": trl.tools or trl.environment_factories,
            "NEFTune's noise depends on the padded length": trl.args.neftune_noise_alpha,
        }
        model = trl.unwrap(trl.model)
        reason = next((reason for reason, applies in obstacles.items() if applies), None) or model_obstacle(model)
        if reason is None:
            transformer = transformer_of(model)
            reason = failure_of(partial(inspect_attention, transformer), transformer)
        if reason and trl.accelerator.is_main_process:
            self._fall_back(_EVERYTHING, reason)
        return reason is None

    def _passes(self, part: str, check: Callable[[bool], None], model: PreTrainedModel) -> bool:
        """Run a part's self-check the first time, and remember the verdict."""
        if part not in self.verdicts:
            self.verdicts[part] = failure_of(partial(check, self._trl.accelerator.mixed_precision != "no"), model)
        reason = self.verdicts[part]
        return reason is None or self._fall_back(part, reason)

    def _fall_back(self, part: str, reason: str) -> bool:
        """Say once why TRL's path is taken. Returns False, for "not fast"."""
        if reason not in self.reasons:
            self.reasons.add(reason)
            logger.warning("Using TRL's own path for %s: %s.", part, reason)
        return False
