"""The first batch's comparison of fast and plain log-probabilities, on a few shortened rows."""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import GenerationConfig, GenerationMixin, PreTrainedModel

from .decoding import decoder_for
from .graphs import Repeat
from .linears import lean_linears
from .logprobs import Plain, packed_logprobs
from .prefill import shared_prefill
from .support import Unsupported, in_one_line

PADDING, PROMPT_TOKENS, COMPLETION_TOKENS, DECODING_STEPS = 2, 32, 8, 3


def failure_of(check: Callable[[], None], model: nn.Module) -> str | None:
    """Run `check` without dropout, so that it draws no random numbers. Returns why it failed, if it did."""
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            check()
    except Unsupported as problem:
        return str(problem)
    except torch.OutOfMemoryError:
        raise
    except Exception as problem:  # An unfamiliar architecture can fail in any way, and TRL's path may well work.
        return f"the model failed on shared prompts ({in_one_line(problem)})"
    finally:
        torch.clear_autocast_cache()  # Weights that were cast without gradients must not reach the training pass.
        if reset := getattr(model, "reset_iter_state", None):  # FSDP2's way back from a pass that broke off.
            reset()
        model.train(modes[model])  # transformers swaps its kernels back in this call.
        for module, mode in modes.items():
            module.training = mode
    return None


def _require_close(error: Tensor, model: PreTrainedModel, mixed_precision: bool) -> None:
    """`error` is a mean difference of log-probabilities."""
    rounded = mixed_precision or any(weight.element_size() < 4 for weight in model.parameters())
    if error.is_cuda:
        # Once the newer setting has been used, reading the older one raises.
        matmul = torch.backends.cuda.matmul
        rounded |= matmul.fp32_precision == "tf32" if hasattr(torch.backends, "fp32_precision") else matmul.allow_tf32
    if not error <= (0.15 if rounded else 1e-3):
        raise Unsupported(f"the fast log-probabilities differ from the plain ones by {error:.2g} on average")


def _rows(ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The ends of the first prompt, twice, and of the last one. Later batches may be padded, so these always are."""
    rows, padding = [0, 0, -1], (PADDING, 0)
    ids, mask = F.pad(ids[rows, -PROMPT_TOKENS:], padding), F.pad(mask[rows, -PROMPT_TOKENS:], padding)
    mask[-1, : mask.size(1) // 2] = 0
    return ids, mask


def check_scoring(plain: Plain, model: PreTrainedModel, ids: Tensor, mask: Tensor, width: int, mixed: bool) -> None:
    prompts, prompt_mask = _rows(ids[:, :-width], mask[:, :-width])
    # Any tokens will do as completions, so the check does not depend on which rows are masked out.
    completions = ids[[0, len(ids) // 2, -1], -width:][:, :COMPLETION_TOKENS]
    ids = torch.cat([prompts, completions], dim=1)
    mask = torch.cat([prompt_mask, torch.ones_like(completions)], dim=1)
    fast, _ = packed_logprobs(plain, model, ids, mask, completions.size(1))
    _require_close((fast - plain(ids, mask, completions.size(1))[0]).abs().mean(), model, mixed)


def check_decoding(
    model: PreTrainedModel, ids: Tensor, mask: Tensor, mixed: bool, copying: bool, repeat: Repeat | None
) -> None:
    ids, mask = _rows(ids, mask)
    with lean_linears(model), decoder_for(model, ids, mask, DECODING_STEPS, copying, repeat) as decoder:
        steps = [decoder.logits[1:]]
        for step in range(DECODING_STEPS):
            # Row n takes its n-th likeliest token, so rows that share a prompt part ways.
            tokens = decoder.logits.topk(len(ids)).indices.diagonal().to(ids.device)
            if step == DECODING_STEPS - 1:  # The first row finishes.
                decoder.keep(torch.arange(len(ids), device=ids.device) > 0)
                ids, mask, tokens = ids[1:], mask[1:], tokens[1:]
            ids = torch.cat([ids, tokens[:, None]], dim=1)
            mask = torch.cat([mask, torch.ones_like(mask[:, :1])], dim=1)
            decoder.step(tokens)
            steps.append(decoder.logits[-2:].clone())
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    output = model(ids, attention_mask=mask, position_ids=positions, use_cache=False, logits_to_keep=len(steps))
    _require_close(_distance(torch.stack(steps, dim=1), output.logits[:, -len(steps) :]), model, mixed)


def check_prefill(model: PreTrainedModel, mixed: bool) -> None:
    """A layer that keeps its state outside the cache shows in the step after the prompts."""
    ids = torch.tensor([[3, 4, 5], [3, 4, 5], [7, 6, 4]], device=model.device)
    config = GenerationConfig(max_new_tokens=2, do_sample=False, output_logits=True, return_dict_in_generate=True)

    def step() -> Tensor:
        output = cast(GenerationMixin, model).generate(
            ids, config, prefix_allowed_tokens_fn=lambda row, _: [6 + row], attention_mask=torch.ones_like(ids)
        )
        return output["logits"][-1]

    with shared_prefill(model):
        fast = step()
    _require_close(_distance(fast, step()), model, mixed)


def _distance(fast: Tensor, plain: Tensor) -> Tensor:
    """From logits, the mean difference in the log-probability of a sampled token."""
    plain = plain.float().log_softmax(-1)
    errors = (fast.to(plain).log_softmax(-1) - plain).abs().masked_fill(plain.isneginf(), 0)
    return (plain.exp() * errors).sum(-1).mean()
