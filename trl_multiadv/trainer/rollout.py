"""One batch of scored completions: what flows through the stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypedDict, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ..estimators.stats import GROUP, Moments

T = TypeVar("T")
_TENSORS = ("rewards", "lengths", "truncated")
_LISTS = ("turn_rewards", "tasks", "prompts", "completions", "images", "indices")

Inputs = list[dict[str, object]]
"""Dataset rows, each repeated once for every completion."""


class Batch(TypedDict, total=False):
    """Rows as TRL's loss takes them: left-padded prompts and right-padded completions. TRL may add further keys."""

    prompt_ids: Tensor
    prompt_mask: Tensor
    completion_ids: Tensor
    completion_mask: Tensor
    tool_mask: Tensor  # 1 where the model wrote the token, and 0 in a tool's output.
    old_per_token_logps: Tensor  # Only where the weights will move before the rows are trained on.
    ref_per_token_logps: Tensor
    advantages: Tensor  # [rows] or [rows, tokens]
    target_advantages: Tensor  # [rows, tokens, targets], if the step is steered.
    kl_slopes: Tensor  # [rows, tokens]: what each ∇ log π counts in the gradient of its row's KL.
    num_items_in_batch: Tensor
    num_rows_in_batch: Tensor
    pacs_labels: Tensor
    old_vocabulary_logps: Tensor


class Placement(NamedTuple):
    """A rollout's groups, and which of their completions are its rows.

    Recorded groups are uneven, so their scores are padded to one size, and a batch may hold only part of one.
    """

    real: Tensor  # [groups, generations], False for padding
    trained: Tensor  # Where the rows of all ranks lie among the padded completions.
    first_new: int = 0  # 1 if an earlier batch began the first group.


@dataclass(frozen=True)
class Rollout:
    """`batch` holds this rank's rows. The scores cover the completions of all ranks, group by group, on the CPU."""

    batch: Batch
    rewards: Tensor  # [completions, rewards], NaN for missing
    lengths: Tensor
    truncated: Tensor
    group_size: int
    rows: slice  # Where this rank's rows lie among all completions. Any beyond the last one are padding.
    # If a reward is given per turn, a matrix [turns, rewards] for each completion. Its row in `rewards` has the sums.
    turn_rewards: list[Tensor] = field(default_factory=list)
    tasks: Sequence[str | None] = ()  # Each completion's, if there is a task_column.
    prompts: Sequence[object] = ()  # Each completion's. Like `completions`, text or messages without credentials.
    completions: Sequence[object] = ()
    images: Sequence[object] = ()
    columns: Mapping[str, Sequence[object]] = field(default_factory=dict)  # What rewards gave to `log_extra`.
    figures: Mapping[str, float] = field(default_factory=dict)  # For the logs, from the source.
    placement: Placement | None = None  # Without one, every completion is a row.
    indices: Sequence[int] = ()  # Each completion's row of the training data, where that is known.

    def select(self, chosen: list[int]) -> "Rollout":
        """The scores and text of some completions, beside the same `batch`."""

        def pick(values: Sequence[T]) -> list[T]:
            return [values[row] for row in chosen] if values else []

        parts: dict[str, Any] = {name: getattr(self, name)[chosen] for name in _TENSORS}
        parts |= {name: pick(getattr(self, name)) for name in _LISTS}
        return replace(self, **parts, columns={name: pick(values) for name, values in self.columns.items()})

    @property
    def grouped_rewards(self) -> Tensor:
        return self.rewards.unflatten(0, (-1, self.group_size))

    @property
    def grouped_returns(self) -> Tensor:
        """[prompts, generations, turns, rewards]: each reward's sum from a turn on, or NaN where none of it is left."""
        if not self.turn_rewards:
            return self.grouped_rewards.unsqueeze(2)
        backwards = pad_sequence(self.turn_rewards, batch_first=True, padding_value=torch.nan).flip(1)
        returns = backwards.nan_to_num(0).cumsum(1).masked_fill((~backwards.isnan()).cumsum(1) == 0, torch.nan)
        return returns.flip(1).float().unflatten(0, (-1, self.group_size))

    @property
    def varies(self) -> Tensor:
        """[prompts, rewards]: whether the reward tells a group's completions apart, in any turn."""
        return Moments(self.grouped_returns.movedim(2, 0).double(), GROUP, ddof=1).varies.any(0)[:, 0]

    @property
    def turns(self) -> Tensor:
        """[rows, tokens]: the assistant turn in which the model wrote each token, from 0, or -1."""
        mask = written(self.batch).bool()
        begins = mask & ~pad(mask, (1, -1))
        return (begins.cumsum(1) - 1).masked_fill(~mask, -1)

    def own(self, values: Tensor, padding: float = 0.0) -> Tensor:
        """From a value for each completion of all ranks, those of this rank's rows, on their device."""
        values = values if self.placement is None else values[self.placement.trained]
        ids, part = self.batch["completion_ids"], values[self.rows].float()
        return torch.cat([part, part.new_full((len(ids) - len(part), *part.shape[1:]), padding)]).to(ids.device)


def joined(rollouts: Sequence[Rollout]) -> Rollout:
    """The scores and text of all, one after another, beside the first one's `batch`."""
    tensors: dict[str, Any] = {name: torch.cat([getattr(each, name) for each in rollouts]) for name in _TENSORS}
    lists: dict[str, Any] = {name: [cell for each in rollouts for cell in getattr(each, name)] for name in _LISTS}
    columns = {
        name: [cell for each in rollouts for cell in each.columns.get(name, [None] * len(each.rewards))]
        for name in dict.fromkeys(name for each in rollouts for name in each.columns)
    }
    return replace(rollouts[0], **tensors, **lists, columns=columns)


def as_compared(values: Tensor) -> Tensor:
    """[groups, generations, ...], as it is or, if its groups are of one, with the batch as the only group."""
    return values.transpose(0, 1) if values.size(1) == 1 else values


def sequences(batch: Batch) -> tuple[Tensor, Tensor]:
    """Each row's prompt and completion together: the ids, and the attention mask."""
    ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
    return ids, torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)


def written(batch: Batch) -> Tensor:
    """The completion tokens that the model wrote and that the loss covers."""
    return batch["completion_mask"] * batch.get("tool_mask", 1)


def trim_advantages(batch: Batch) -> None:
    """TRL cuts a micro-batch's padding from every tensor of tokens but the advantages."""
    width = batch["completion_ids"].size(1)
    if batch["advantages"].ndim == 2:
        batch["advantages"] = batch["advantages"][:, :width]
    if "target_advantages" in batch:
        batch["target_advantages"] = batch["target_advantages"][:, :width]


def tensors(batch: Batch) -> dict[str, Tensor]:
    return {name: value for name, value in batch.items() if isinstance(value, Tensor)}
