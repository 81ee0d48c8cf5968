"""The policy's last hidden state before each token that it wrote, from one pass without gradients."""

from collections.abc import Mapping
from contextlib import ExitStack

import torch
from torch import Tensor

from ...fast.packing import Packing
from ...fast.support import diverted
from ..attach.adapter import ModelView
from ..rollout import Batch, sequences, written
from ..speed.fast_path import FastPath


@torch.no_grad()
def hidden_states(trl: ModelView, fast: FastPath, batch: Batch) -> list[Tensor]:
    """[tokens, features] for each micro-batch of this rank's rows, in reading order."""
    size = trl.args.per_device_train_batch_size if trl.training else trl.args.per_device_eval_batch_size
    ids, mask = sequences(batch)
    wanted = written(batch).bool()
    read = _packed if fast.can_pack(ids, mask, wanted.size(1), {}) else _padded
    with ExitStack() as stack:
        stack.callback(trl.model.train, trl.training)
        trl.model.eval()  # No dropout, and no activation checkpointing.
        return [read(trl, *rows) for rows in zip(ids.split(size), mask.split(size), wanted.split(size), strict=True)]


def _padded(trl: ModelView, ids: Tensor, mask: Tensor, wanted: Tensor) -> Tensor:
    return _run(trl, ids, mask)[:, -wanted.size(1) - 1 : -1][wanted]


def _packed(trl: ModelView, ids: Tensor, mask: Tensor, wanted: Tensor) -> Tensor:
    # A branch starts at the prompt's last token, which even a row that is masked out has.
    width = wanted.size(1)
    branches = mask[:, -width:].bool()
    branches[:, 0] = True
    stems = mask[:, : -width - 1].bool()
    positions = torch.arange(ids.size(1) - 1, device=ids.device).expand(len(ids), -1)
    packing = Packing(ids[:, :-1], torch.cat([stems, branches], dim=1), positions, stems.size(1))

    stand_in = ids[:1, -2:]
    states = _run(trl, stand_in, torch.ones_like(stand_in), packing.inputs())
    return states[0, -int(branches.sum()) :][wanted[branches]]


def _run(trl: ModelView, ids: Tensor, mask: Tensor, inputs: Mapping[str, object] | None = None) -> Tensor:
    """What the backbone gives while TRL scores the last column. Its pass gathers shards and sets the precision."""
    # A stand-in is shorter than the packed sequence.
    with diverted(trl.unwrap(trl.model), lambda states: states[:, -ids.size(1) :], inputs) as found:
        trl.plain_logprobs(trl.model, ids, mask, 1)
    if len(found) != 1:
        raise ValueError("The critic cannot read this model's hidden states: it does not call its backbone once.")
    return found[0].to(ids.device)
