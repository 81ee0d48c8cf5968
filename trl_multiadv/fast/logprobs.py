"""Per-token log-probabilities, with the model's backbone run on a packed sequence and the rest left to TRL."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from .packing import Packing
from .support import Unsupported, diverted

LogProbs = tuple[Tensor, Tensor | None, Tensor | None]  # With the entropies and the auxiliary loss, if asked for.
# The trainer's own way to get them: (ids, mask, completion width, **options).
Plain = Callable[..., LogProbs]


def is_packable(mask: Tensor, width: int) -> bool:
    """Whether every row is a left-padded prompt of at least one token, then a right-padded completion."""
    prompt, completion = mask[:, :-width].long(), mask[:, -width:].long()
    return bool(
        prompt.size(1) and prompt[:, -1].all() and (prompt.diff() >= 0).all() and (completion.diff() <= 0).all()
    )


def packed_logprobs(
    plain: Plain,
    model: PreTrainedModel,
    ids: Tensor,
    mask: Tensor,
    width: int,
    compute_entropy: bool = False,
    sampling_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """What `plain` returns for the last `width` columns, with 0 where the mask is 0.

    `plain` is called once, on a stand-in batch that holds only the tokens to score. Hooks give the backbone the packed
    sequence instead, and hand on the hidden states that predict those tokens. So the wrapped forward pass, the
    LM head, the temperature and the precision are all TRL's, in every version of it.
    """
    wanted = mask[:, -width:].bool()
    scored, stem_mask = wanted.clone(), mask[:, : -width - 1].bool()
    if not wanted.any():
        # One token keeps every parameter in the graph, so this rank still takes part in reducing gradients.
        scored[0, 0], stem_mask = True, torch.zeros_like(stem_mask)
    rows = scored.any(dim=1)
    # A branch starts at the prompt's last token, so that each of its tokens predicts one completion token.
    # Positions count the left padding, as in TRL's pass; learned position embeddings can tell.
    inputs = ids[rows, :-1]
    positions = torch.arange(inputs.size(1), device=ids.device).expand_as(inputs)
    packing = Packing(inputs, torch.cat([stem_mask, scored], dim=1)[rows], positions, stem_mask.size(1))

    count, height = int(scored.sum()), len(inputs)
    length = -(-count // height)

    def fold(values: Tensor) -> Tensor:
        """Spread [count, ...] evenly over the stand-in's rows: some of TRL's heads work row by row to save memory."""
        spare = values[-1:].expand(height * length - count, *values.shape[1:])
        return torch.cat([values, spare]).unflatten(0, (height, length))

    def unfold(values: Tensor) -> Tensor:
        return values.new_zeros(scored.shape).masked_scatter(scored, values.flatten()[:count]) * wanted

    def predictors(states: Tensor) -> Tensor:
        return F.pad(fold(states[0, -count:]), (0, 0, 0, 1))  # TRL drops the last column, which predicts nothing.

    stand_in = F.pad(fold(ids[:, -width:][scored]), (1, 0))
    options = {} if sampling_mask is None else {"sampling_mask": fold(sampling_mask[scored])}
    if sampling_mask is not None and not wanted.any():
        options = {}  # The extra token was not sampled, and has no candidates.
    with diverted(model, predictors, packing.inputs()) as calls:
        logps, entropies, _ = plain(
            stand_in, torch.ones_like(stand_in), length, compute_entropy=compute_entropy, **options
        )
    if len(calls) != 1:
        raise Unsupported("the model does not call its backbone exactly once")
    return unfold(logps), None if entropies is None else unfold(entropies)
