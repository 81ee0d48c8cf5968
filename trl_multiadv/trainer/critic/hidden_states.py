"""The policy's last hidden state before each token that it wrote, from one pass without gradients."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from ...fast.packing import Packing
from ...fast.support import backbone_of
from ..adapter import TRL
from ..fast_path import FastPath
from ..rollout import Batch, sequences, written


@torch.no_grad()
def hidden_states(trl: TRL, fast: FastPath, batch: Batch) -> list[Tensor]:
    """[tokens, features] for each micro-batch of this rank's rows, in reading order."""
    if "pixel_values" in batch:
        raise ValueError("The critic reads only text, and this batch has images. Use an estimator without a critic.")
    size = trl.args.per_device_train_batch_size if trl.training else trl.args.per_device_eval_batch_size
    ids, mask = sequences(batch)
    wanted = written(batch).bool()
    read = _packed if fast.can_pack(ids, mask, wanted.size(1), {}) else _padded
    with ExitStack() as stack:
        stack.callback(trl.model.train, trl.training)
        trl.model.eval()  # No dropout, and no activation checkpointing.
        return [read(trl, *rows) for rows in zip(ids.split(size), mask.split(size), wanted.split(size), strict=True)]


def _padded(trl: TRL, ids: Tensor, mask: Tensor, wanted: Tensor) -> Tensor:
    return _run(trl, ids, mask)[:, -wanted.size(1) - 1 : -1][wanted]


def _packed(trl: TRL, ids: Tensor, mask: Tensor, wanted: Tensor) -> Tensor:
    # A branch starts at the prompt's last token, which even a row that is masked out has.
    width = wanted.size(1)
    branches = mask[:, -width:].bool()
    branches[:, 0] = True
    stems = mask[:, : -width - 1].bool()
    positions = torch.arange(ids.size(1) - 1, device=ids.device).expand(len(ids), -1)
    packing = Packing(ids[:, :-1], torch.cat([stems, branches], dim=1), positions, stems.size(1))

    def swap_inputs(module: nn.Module, args: object, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        return (), kwargs | packing.inputs()

    with backbone_of(trl.unwrap(trl.model)).register_forward_pre_hook(swap_inputs, with_kwargs=True):
        stand_in = ids[:1, -2:]
        return _run(trl, stand_in, torch.ones_like(stand_in))[0, -int(branches.sum()) :][wanted[branches]]


def _run(trl: TRL, ids: Tensor, mask: Tensor) -> Tensor:
    """What the backbone gives while TRL scores the last column. Its pass gathers shards and sets the precision."""
    found: list[Tensor] = []

    def keep(module: nn.Module, args: object, output: BaseModelOutput) -> None:
        states: Tensor = output["last_hidden_state"]
        found.append(states)
        output["last_hidden_state"] = states[:, -ids.size(1) :]  # A stand-in is shorter than the packed sequence.

    with backbone_of(trl.unwrap(trl.model)).register_forward_hook(keep):
        trl.plain_logprobs(trl.model, ids, mask, 1)
    if len(found) != 1:
        raise ValueError("The critic cannot read this model's hidden states: it does not call its backbone once.")
    return found[0]
