"""`micro_batch_tokens`: the model's passes are cut by tokens, and the loss still sees TRL's micro-batches.

The micro-batches of an optimizer step wait for its last one. Each pass then scores some of their rows, and gets its
gradient from the losses of the micro-batches that those rows are in. A row's term does not depend on the other rows'
scores, so those can be anything, and every denominator stays TRL's.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...fast.logprobs import LogProbs
from ...replacing import replaced
from ..attach.adapter import LossView
from ..attach.logs import Logs
from ..rollout import Batch, Rollout, sequences
from ..speed.fast_path import FastPath
from ..speed.micro_batches import joined, span
from ..speed.passes import Row, fill, rows_of, spread
from ..speed.skipping import Skipping, idle_rows, of_targets, score_rows
from ..stages import Objective
from .policy_gradient import PolicyGradient

_ROW_INPUTS = ("sampling_mask", "token_type_ids", "mm_token_type_ids")  # Each ends with the completions' columns.


@dataclass(frozen=True)
class _Rows:
    """What TRL's method for log-probabilities takes."""

    ids: Tensor
    mask: Tensor
    width: int
    options: Mapping[str, Any]


class TokenBudget:
    """Stands in for `objective` in training."""

    def __init__(self, trl: LossView, fast: FastPath, logs: Logs, tokens: int, objective: Objective) -> None:
        self._trl, self._fast, self._logs, self._tokens = trl, fast, logs, tokens
        self._objective, self._skipping = objective, Skipping(trl, fast, logs)
        # PolicyGradient's own loss would choose its passes itself.
        self._loss = trl.loss if isinstance(objective, PolicyGradient) else objective.loss
        self._waiting: list[Batch] = []
        fast.scorer = self._logprobs

    def prepare(self, rollout: Rollout, weights: Tensor) -> None:
        self._objective.prepare(rollout, weights)

    def arrange(self, batch: Batch, shuffled: list[Batch]) -> list[Batch]:
        return shuffled

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """Only the value. The backward passes have been made."""
        trl = self._trl
        if not trl.training:
            return self._objective.loss(model, batch)
        count = span(trl.args.steps_per_generation, trl.args.gradient_accumulation_steps)
        self._waiting[trl.micro_steps % count :] = [batch]
        loss = self._train(model, self._waiting) if len(self._waiting) == count else torch.zeros((), device=trl.device)
        self._fast.until_backward(replaced(trl.accelerator, "backward", _no_backward))
        return loss

    def _train(self, model: nn.Module, batches: list[Batch]) -> Tensor:
        trl, columns = self._trl, joined(batches)
        options = {name: columns[name] for name in _ROW_INPUTS if name in columns} | {"compute_entropy": True}
        options |= of_targets(columns)
        pool = _Rows(*sequences(cast(Batch, columns)), columns["completion_ids"].size(1), options)
        idle = idle_rows(columns)
        skips = isinstance(self._objective, PolicyGradient) and self._objective.skips
        if not (skips and self._skipping.splits(idle, pool.mask, divisible=True)):
            idle = torch.zeros_like(idle)

        known = self._without_gradient(model if self._fast.sharded else trl.unwrap(model), pool, idle)
        torch.clear_autocast_cache()  # Weights that were cast without gradients must not reach the training pass.
        passes, size = self._passes(pool, ~idle) or [[]], len(batches[0]["prompt_ids"])
        for number, rows in enumerate(passes, 1):
            with self._accumulating(model, number == len(passes)):
                scores = self._score(model, pool, rows)
                with self._unlogged():
                    losses = [self._known_loss(model, batches, at, scores) for at in {r.number // size for r in rows}]
                # DeepSpeed would divide by the number of micro-batches, which the loss has done.
                scaling = {"scale_wrt_gas": False} if trl.uses_deepspeed else {}
                trl.accelerator.backward(torch.stack(losses or [scores.sum()]).sum(), **scaling)
            known += scores.detach()
        self._logs.add({"fast_path/passes": len(passes)})
        return torch.stack([self._known_loss(model, batches, at, known) for at in range(len(batches))]).sum()

    def _known_loss(self, model: nn.Module, batches: list[Batch], at: int, scores: Tensor) -> Tensor:
        size, width = batches[at]["completion_ids"].shape
        logps, entropies = scores[:, at * size : (at + 1) * size, :width]
        with self._fast.scoring_by(lambda *_, **__: (logps, entropies, None)):
            return self._loss(model, batches[at])

    def _logprobs(self, model: nn.Module, ids: Tensor, mask: Tensor, width: int, **options: Any) -> LogProbs:
        """TRL scores a new batch under the old and the reference weights, so many rows at a time."""
        if not self._trl.training or not options.get("batch_size") or options.get("pixel_values") is not None:
            return self._fast.score(model, ids, mask, width, **options)
        del options["batch_size"]
        everything = torch.ones(len(ids), dtype=torch.bool)
        logps, entropies = self._without_gradient(model, _Rows(ids, mask, width, options), everything)
        return logps, entropies if options.get("compute_entropy") else None, None

    @torch.no_grad()
    def _without_gradient(self, model: nn.Module, pool: _Rows, chosen: Tensor) -> Tensor:
        scores = torch.zeros(2, len(pool.ids), pool.width, device=pool.ids.device)
        for rows in self._passes(pool, chosen):
            scores += self._score(model, pool, rows)
        return scores

    def _passes(self, pool: _Rows, chosen: Tensor) -> list[list[Row]]:
        """Every rank gets as many, since a pass may be a collective call, and the slowest rank sets the pace anyway."""
        packed, wanted = self._fast.can_pack(pool.ids, pool.mask, pool.width, pool.options), chosen.tolist()
        rows = [row for row in rows_of(pool.ids, pool.mask, pool.width, packed) if wanted[row.number]]
        count = self._trl.gather(pool.ids.new_tensor([len(fill(rows, self._tokens, packed))])).max()
        return spread(rows, self._tokens, packed, int(count))

    def _score(self, model: nn.Module, pool: _Rows, rows: list[Row]) -> Tensor:
        """The pass ends at its own longest completion."""
        spare = pool.width - max((row.completion for row in rows), default=1)

        def trimmed(value: Any) -> Any:
            return value[:, : value.size(1) - spare] if isinstance(value, Tensor) else value

        chosen = torch.zeros(len(pool.ids), dtype=torch.bool)
        chosen[[row.number for row in rows]] = True
        options = {name: trimmed(value) for name, value in pool.options.items()}
        inputs = trimmed(pool.ids), trimmed(pool.mask), pool.width - spare, options
        return F.pad(score_rows(self._fast, model, *inputs, chosen.to(pool.ids.device)), (0, spare))

    @contextmanager
    def _accumulating(self, model: nn.Module, last: bool) -> Iterator[None]:
        """Before the last pass, DDP must not exchange gradients, and DeepSpeed must not take its step."""
        accelerator = self._trl.accelerator
        with ExitStack() as stack:
            if not last:
                stack.callback(setattr, accelerator, "sync_gradients", accelerator.sync_gradients)
                accelerator.sync_gradients = False
                if not self._trl.is_fsdp_enabled and not self._trl.uses_deepspeed:
                    stack.enter_context(accelerator.no_sync(model))
            yield

    @contextmanager
    def _unlogged(self) -> Iterator[None]:
        """A loss gathers its figures from all ranks, whose passes touch different micro-batches."""
        accelerator = self._trl.accelerator
        with self._logs.discarding(), replaced(accelerator, "gather", _own), replaced(accelerator, "reduce", _own):
            yield


def _own(values: Tensor, *_: object, **__: object) -> Tensor:
    return values


def _no_backward(loss: Tensor, **_: object) -> None:
    if loss.requires_grad:
        raise ValueError("`micro_batch_tokens` cannot train on a term that a subclass adds to the loss. Remove it.")
