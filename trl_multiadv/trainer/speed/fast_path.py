"""Decide where the fast path can stand in for TRL's, and say once where it cannot."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, cast

import torch
from accelerate.utils import is_compiled_module
from torch import Tensor, nn
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from ...fast.attention import inspect_attention, install
from ...fast.decoding import copying_pays, decode
from ...fast.head import check_head, with_lean_head
from ...fast.linears import lean_linears
from ...fast.logprobs import LogProbs, Plain, is_packable, packed_logprobs
from ...fast.prefill import shared_prefill
from ...fast.recurrent import is_indexed
from ...fast.self_check import check_decoding, check_prefill, check_scoring, failure_of
from ...fast.support import (
    Unsupported,
    adapter_obstacle,
    backbone_of,
    generation_obstacle,
    model_obstacle,
    transformer_of,
)
from ...replacing import replaced
from ..attach.adapter import ModelView
from .cuda_graphs import GraphChoice

logger = logging.getLogger(__name__)

_GENERATION, _SCORING, _EVERYTHING = "generation", "log-probabilities", "the whole step"

Scorer = Callable[..., LogProbs]
"""Takes what TRL's method for log-probabilities takes: (model, ids, mask, completion width, **options)."""


def unfamiliar_input(options: Mapping[str, object]) -> str | None:
    """The first of a `Scorer`'s options that we cannot cut into rows."""
    familiar = ("sampling_mask", "compute_entropy", "compute_aux_loss", "target_advantages", "old_per_token_logps")
    return next((name for name, value in options.items() if name not in familiar and value is not None), None)


class FastPath:
    def __init__(self, trl: ModelView) -> None:
        self._trl = trl
        self._until_backward: ExitStack | None = None
        self.scorer: Scorer = self.score  # What answers when TRL asks for log-probabilities.
        self.with_targets: Scorer | None = None  # While steering: scores, and takes the targets' gradients.
        self.verdicts: dict[str, str | None] = {}
        self.reasons: set[str] = set()
        self._checked_without_copy = False
        self._graphs = GraphChoice(trl, self.reasons)

    @property
    def enabled(self) -> bool:
        """Whether the model takes packed rows. It is the same on every rank, which `can_pack` is not."""
        return self.selects_rows and self._model_is_supported

    @property
    def selects_rows(self) -> bool:
        """Whether a pass may take only some of a batch's rows. It is the same on every rank."""
        return getattr(self._trl.args, "use_fast_path", True) and self._setup_is_supported

    @property
    def sharded(self) -> bool:
        """If so, every forward pass is a collective call. Ranks may differ in its shape, but not in their number."""
        return self._trl.is_fsdp_enabled or self._trl.zero_stage == 3

    @property
    def is_compiled(self) -> bool:
        trl = self._trl
        compiled = trl.has_dynamo or trl.args.torch_compile or is_compiled_module(trl.model)
        return compiled or trl.device.type in ("xla", "neuron")

    @contextmanager
    def step(self) -> Iterator[None]:
        try:
            with ExitStack() as self._until_backward:
                yield
        finally:
            self._until_backward = None

    def begin_loss(self) -> None:
        # Activation checkpointing repeats the layers in the backward pass, and must find them as they were.
        # A sharded layer has its weights only within its own call, so the lean layers could not read them.
        if self.selects_rows and not self.sharded:
            self.until_backward(lean_linears(self._trl.model))

    def until_backward(self, context: AbstractContextManager[None]) -> None:
        """Within a training step, enter `context` until the step ends."""
        if self._until_backward:
            self._until_backward.enter_context(context)

    def decoding(self, has_images: bool) -> AbstractContextManager[None]:
        """Within this, the model's `generate` runs each distinct prompt once."""
        trl = self._trl
        if not self.selects_rows or trl.use_vllm or trl.use_transformers_continuous_batching:
            return nullcontext()
        if self.sharded:
            self._holds(_GENERATION, "FSDP and ZeRO-3 make every forward pass a collective call")
            return nullcontext()
        if has_images:
            self._fall_back(_EVERYTHING, "the batch has images")
            return nullcontext()
        model = trl.unwrap(trl.model_wrapped)
        if not self.enabled or any(map(is_indexed, model.modules())):
            return shared_prefill(transformer_of(model)) if self._prefill_can_be_shared else nullcontext()
        return replaced(model, "generate", partial(self._generate, trl.generate))

    def scoring_by(self, scorer: Scorer) -> AbstractContextManager[None]:
        return replaced(self, "scorer", scorer)

    def logprobs(self, *args: Any, **options: Any) -> LogProbs:
        return self.scorer(*args, **options)

    def score(
        self,
        model: nn.Module,
        ids: Tensor,
        mask: Tensor,
        width: int,
        batch_size: int | None = None,
        compute_entropy: bool = False,
        **options: Any,
    ) -> LogProbs:
        advantages, old = options.pop("target_advantages", None), options.pop("old_per_token_logps", None)
        if self.with_targets and advantages is not None and torch.is_grad_enabled():
            return self.with_targets(
                advantages, old, model, ids, mask, width, compute_entropy=compute_entropy, **options
            )
        plain: Plain = partial(self._plain, model)
        if not self.can_pack(ids, mask, width, options):
            return plain(ids, mask, width, batch_size=batch_size, compute_entropy=compute_entropy, **options)
        transformer = transformer_of(self._trl.unwrap(model))
        size, support = batch_size or len(ids), options.get("sampling_mask")
        if model is self._trl.ref_model:
            install(transformer)
        elif support is None and self._head_can_be_lean:
            plain = with_lean_head(plain, transformer, self._trl.temperature)
        chunks = []
        for start in range(0, len(ids), size):
            rows = slice(start, start + size)
            candidates = None if support is None else support[rows]
            chunks.append(
                packed_logprobs(plain, transformer, ids[rows], mask[rows], width, compute_entropy, candidates)
            )
        logps, entropies = zip(*chunks, strict=True)
        return torch.cat(logps), torch.cat(entropies) if compute_entropy else None, None

    def _plain(self, model: nn.Module, ids: Tensor, *args: Any, **options: Any) -> LogProbs:
        """Where `device_map` spreads the model, TRL leaves its results on the device of the head."""
        found = self._trl.plain_logprobs(model, ids, *args, **options)
        return cast(LogProbs, tuple(each.to(ids.device) if isinstance(each, Tensor) else each for each in found))

    def can_pack(self, ids: Tensor, mask: Tensor, width: int, options: Mapping[str, object]) -> bool:
        if not self.enabled:
            return False
        packable = self._batch_is_packable(mask, width, options)
        if self.sharded and _SCORING not in self.verdicts:  # The self-check needs all ranks.
            packable = bool(self._trl.gather(mask.new_tensor([packable])).all())
        if not packable:
            return False
        model = self._trl.unwrap(self._trl.model)  # Unwrapped, a whole model makes no collective call.
        plain, transformer = partial(self._plain, model), transformer_of(model)
        if _SCORING not in self.verdicts:
            check = partial(check_scoring, plain, transformer, ids, mask, width, self._mixed_precision)
            self.verdicts[_SCORING] = failure_of(check, model)
        reason = self.verdicts[_SCORING]
        return reason is None or self._fall_back(_SCORING, reason)

    def _batch_is_packable(self, mask: Tensor, width: int, options: Mapping[str, object]) -> bool:
        if options.get("pixel_values") is not None:
            return self._fall_back(_EVERYTHING, "the batch has images")
        if options.get("compute_aux_loss"):
            return self._fall_back("the training pass", "the router's auxiliary loss counts every copy of a prompt")
        if name := unfamiliar_input(options):
            return self._fall_back(_SCORING, f"the batch has {name}")
        return is_packable(mask, width) or self._fall_back(
            _SCORING, "a prompt is empty, or the attention mask has gaps"
        )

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
            if reason := self._decoding_failure(model, input_ids, mask, copying_pays(input_ids, config)):
                raise Unsupported(reason)
            repeat = self._graphs.choose(model)
            with lean_linears(model):
                return decode(model, input_ids, mask, logits_processor, stopping_criteria, config, repeat)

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

    def _decoding_failure(self, model: PreTrainedModel, ids: Tensor, mask: Tensor, copying: bool) -> str | None:
        """The copy of the weights takes as long as ten steps, so it is checked only once a generation needs it."""
        if _GENERATION not in self.verdicts or (copying and self._checked_without_copy):
            check, self._checked_without_copy = (
                partial(check_decoding, model, ids, mask, self._mixed_precision, copying),
                not copying,
            )
            self.verdicts[_GENERATION] = self._graphs.check(lambda way: failure_of(partial(check, way), model))
        return self.verdicts[_GENERATION]

    @cached_property
    def _setup_is_supported(self) -> bool:
        """Read only from settings, so that every rank gets the same answer."""
        trl = self._trl
        obstacles = {
            "only version 2 of FSDP is supported": trl.is_fsdp_enabled and not trl.accelerator.is_fsdp2,
            "tensor, context or sequence parallelism is on": trl.splits_layers,
            "a compiled model needs fixed shapes": self.is_compiled,
        }
        return self._holds(_EVERYTHING, next((reason for reason, applies in obstacles.items() if applies), None))

    @cached_property
    def _model_is_supported(self) -> bool:
        """With sharded weights, all ranks must come here together."""
        model = self._trl.unwrap(self._trl.model)
        noise = "NEFTune's noise depends on the padded length" if self._trl.args.neftune_noise_alpha else None
        # FSDP gathers the embeddings when the outermost module is called, which may be PEFT's.
        # ZeRO-3 prefetches for the modules that ran last time, and TRL's fused head cannot take a weight in transit.
        entry = backbone_of(model) if self._trl.zero_stage == 3 else model
        inspection = partial(inspect_attention, cast(PreTrainedModel, entry), self._trl.zero_stage != 3)
        obstacle = noise or adapter_obstacle(model) or model_obstacle(model) or failure_of(inspection, model)
        return self._holds("decoding and log-probabilities", obstacle)

    @cached_property
    def _prefill_can_be_shared(self) -> bool:
        model = self._trl.unwrap(self._trl.model)
        check = partial(check_prefill, transformer_of(model), self._mixed_precision)
        return not (adapter_obstacle(model) or failure_of(check, model))

    @cached_property
    def _head_can_be_lean(self) -> bool:
        """Most heads cannot, and TRL's own is then no loss to report."""
        trl = self._trl
        # The lean head's entropy has no gradient.
        if self.sharded or self._mixed_precision or trl.entropy_bonus_enabled:
            return False
        model = trl.unwrap(trl.model)
        check = partial(check_head, partial(self._plain, model), transformer_of(model), trl.temperature)
        return failure_of(check, model) is None

    @property
    def _mixed_precision(self) -> bool:
        return self._trl.accelerator.mixed_precision != "no"

    def _holds(self, part: str, obstacle: str | None) -> bool:
        """Whether there is no obstacle. All ranks meet the same one, so only the first reports it."""
        if obstacle and self._trl.accelerator.is_main_process:
            self._fall_back(part, obstacle)
        return obstacle is None

    def _fall_back(self, part: str, reason: str) -> bool:
        """Say once why TRL's path is taken. Returns False, for "not fast"."""
        if reason not in self.reasons:
            self.reasons.add(reason)
            logger.warning("Using TRL's own path for %s: %s.", part, reason)
        return False
