"""Pack batches of unequal shapes into a few dense tensors, so that no Python loop runs over batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trl_multiadv.analysis.replay.recorded import Recorded
from trl_multiadv.data.limits import memory

_CELLS_PER_BLOCK = 2**15  # Small enough for the processor's cache.
_MOST_PADDING = 8
_BYTES_PER_REWARD = 100  # The least that an estimator and its figures take, for each reward of each completion.
_ALWAYS_AFFORDABLE_CELLS = 2**22


class Block(NamedTuple):
    """`rewards` is [batches, prompts, generations, rewards], with NaN where `real` is False."""

    rewards: Tensor
    real: Tensor
    weights: Tensor  # [batches, 1, 1, rewards]


def is_lopsided(recorded: Recorded) -> bool:
    """Whether padding each group to the largest of its batch would take far more memory than the rewards do."""
    cells = (recorded.batch_sizes * _largest_groups(recorded)).sum()
    return cells > max(_MOST_PADDING * len(recorded.values), _ALWAYS_AFFORDABLE_CELLS)


def check_size(recorded: Recorded) -> None:
    """A batch is processed whole."""
    largest = int((recorded.batch_sizes * _largest_groups(recorded)).max())
    if largest > (limit := memory() // (_BYTES_PER_REWARD * len(recorded.names))):
        raise ValueError(
            f"One batch has {largest:,} completions once its groups are padded, and this machine's memory cannot hold "
            f"more than {limit:,}. Divide the rows into batches with a `step` column."
        )


def blocks(recorded: Recorded, weights: np.ndarray) -> Iterator[Block]:
    """Yield every batch once, beside others whose two sizes are within a factor of 2 of its own."""
    prompts, generations = recorded.batch_sizes, _largest_groups(recorded)
    first_group, first_row = _starts(prompts), _starts(recorded.group_sizes)
    shapes = np.ceil(np.log2(prompts)) * 64 + np.ceil(np.log2(generations))
    for shape in np.unique(shapes):
        alike = np.flatnonzero(shapes == shape)
        height, width = prompts[alike].max(), generations[alike].max()
        per_block = max(1, _CELLS_PER_BLOCK // (height * width))
        for batches in np.split(alike, range(per_block, len(alike), per_block)):
            used = np.arange(height) < prompts[batches, None]
            groups = np.where(used, first_group[batches, None] + np.arange(height), 0)
            real = np.arange(width) < (recorded.group_sizes[groups] * used)[..., None]
            rewards = recorded.values[np.where(real, first_row[groups][..., None] + np.arange(width), 0)]
            rewards[~real] = np.nan
            yield Block(
                _longest_innermost(rewards), _longest_innermost(real), torch.tensor(weights[batches, None, None])
            )


def _longest_innermost(values: np.ndarray) -> Tensor:
    """The same values, laid out so that torch's vector instructions run along the longest dimension."""
    order = np.argsort(values.shape, kind="stable")
    return torch.from_numpy(np.ascontiguousarray(values.transpose(order)).transpose(np.argsort(order)))


def _largest_groups(recorded: Recorded) -> np.ndarray:
    return np.maximum.reduceat(recorded.group_sizes, _starts(recorded.batch_sizes))


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes
