"""Log-probabilities from a frozen LM head, with the gradient found while the logits are at hand."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from . import onednn
from .logprobs import LogProbs, Plain, packed_logprobs
from .support import Unsupported, diverted

TOKENS = 128  # Whose logits are held at a time.


def check_head(plain: Plain, model: PreTrainedModel, temperature: float) -> None:
    """Raise unless the head is frozen, plain, and in float32 on a CPU. On a GPU, TRL has a fused kernel."""
    head = model.get_output_embeddings()
    if type(head) is not nn.Linear or head.bias is not None or type(weight := head.weight) is not nn.Parameter:
        raise Unsupported("the head is not a plain linear layer")
    if weight.requires_grad or not weight.is_cpu or weight.dtype != torch.float32:
        raise Unsupported("the head is not frozen in float32 on a CPU")

    ids, heads = torch.arange(4)[None], (with_lean_head(plain, model, temperature), plain)
    with diverted(model, lambda states: states * 100):  # So that a cap on the logits shows.
        ours, theirs = (packed_logprobs(each, model, ids, ids >= 0, 3)[0] for each in heads)
    if not (ours - theirs).norm() <= 1e-4 * theirs.norm():
        raise Unsupported("the model scales or caps its logits")


def with_lean_head(plain: Plain, model: PreTrainedModel, temperature: float) -> Plain:
    """`plain` for the stand-in batches of `packed_logprobs`. Its own head gets one token, and ours gets them all."""

    def logprobs(ids: Tensor, mask: Tensor, width: int, compute_entropy: bool = False) -> LogProbs:
        with diverted(model, lambda each: each[:1, :2]) as states:
            plain(ids[:1, :2], mask[:1, :2], 1)
        hidden, weight = states[0][:, :-1].flatten(0, 1), model.get_output_embeddings().weight
        logps, entropies = _Head.apply(hidden, weight, ids[:, 1:].flatten(), temperature)
        return logps.view(-1, width), entropies.view(-1, width) if compute_entropy else None, None

    return logprobs


class _Head(torch.autograd.Function):
    """From [tokens, features], each token's log-probability and, without a gradient, its entropy.

    A log-probability's gradient in its hidden state is its word's vector minus the expected one. Keeping that spares
    the backward pass from making the logits again.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, words: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        logps, entropies = hidden.new_empty(2, len(hidden)).unbind()
        slopes = torch.empty_like(hidden) if ctx.needs_input_grad[0] else None
        # Tensors of this size may come fresh from the system, which costs more than the arithmetic on them.
        buffer = hidden.new_empty(min(TOKENS, len(hidden)), len(weight))
        linear = onednn.linear if onednn.suits(weight) else nn.functional.linear
        for start in range(0, len(hidden), TOKENS):
            rows = slice(start, start + TOKENS)
            chosen = words[rows, None]
            logits, odds = linear(hidden[rows] / temperature, weight), buffer[: len(chosen)]
            logits -= logits.amax(dim=1, keepdim=True)
            own = logits.gather(1, chosen)[:, 0]
            torch.exp(logits, out=odds)
            weighted = logits.mul_(odds).sum(dim=1)
            # The other words are summed apart, so that a nearly certain word keeps its small loss and gradient.
            others = odds.scatter_(1, chosen, 0.0).sum(dim=1)
            total = others + own.exp()
            logps[rows] = -nn.functional.softplus(others.log() - own)
            entropies[rows] = total.log() - weighted / total
            if slopes is not None:
                pull = weight[words[rows]] * others[:, None] - linear(odds, weight.T)
                slopes[rows] = pull / (total * temperature)[:, None]
        ctx.save_for_backward(slopes)
        ctx.mark_non_differentiable(entropies := entropies.clone())
        return logps.clone(), entropies

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        (slopes,) = ctx.saved_tensors
        return gradients[0][:, None] * slopes, None, None, None
