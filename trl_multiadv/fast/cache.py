"""Keys and values for decoding, laid out so that rows with the same prompt can read one copy of it.

Rows that share a prefix form a group, which is one sequence to the attention kernel. It holds the prefix and then,
for each step, a column for each of its rows. A mask hides the other rows' columns.
A token's time is its step, or negative in the prompt, which ends at -1.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .attention import ALIGNMENT, Kernel, additive

BALANCE = 8  # Reading a key costs about as much as scoring this many queries against it.
NEVER = 2**30

Locate = Callable[[Tensor, Tensor], Tensor]
"""From rows and times, where their tokens are kept."""


class Kind(NamedTuple):
    """Layers of one kind share their layout."""

    key_heads: int
    repeats: int  # Query heads for each key head.
    window: int | None
    device: torch.device


def best_group_size(sizes: list[int], prompt: int, steps: int, repeats: int) -> int:
    """The cheapest number of rows to a group, for prompts with so many rows. It never needs more columns than 1 does.

    Larger groups read a prefix less often, but each row's queries pass over the other rows' columns.
    """

    def cost(group_size: int) -> int:
        groups = sum(-(-size // group_size) for size in sizes)
        return groups * (prompt + group_size * steps) * (BALANCE + group_size * repeats)

    return min(range(1, max(sizes) + 1), key=cost)


class Layout:
    """Where each live row's tokens are, for the steps from `now` to before `end`.

    The step's number is kept on the device, and only `keep` replaces a tensor.

    Args:
        prompts, lengths: for each row, the number of its prompt and that prompt's length, on the CPU.
    """

    _next: Tensor  # The column that each row writes in this step.

    def __init__(self, kind: Kind, prompts: Tensor, lengths: Tensor, now: int, end: int) -> None:
        self._kind, self._start = kind, now
        self._now = torch.tensor(now, dtype=torch.int32, device=kind.device)
        first = max(-int(lengths.max()), now + 1 - (kind.window or NEVER))
        self._first, self._shared = first, max(-first, 0)
        steps, sizes = end - max(first, 0), prompts.bincount()
        group_size = self._group_size = best_group_size(sizes.tolist(), self._shared, steps, kind.repeats)
        counts = -(-sizes // group_size)
        rank = prompts.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[prompts]
        self._group, self._index_in_group = (counts.cumsum(0) - counts)[prompts] + rank // group_size, rank % group_size
        self.shape = (int(counts.sum()), -(-(self._shared + group_size * steps) // ALIGNMENT) * ALIGNMENT)

        past = torch.arange(self.shape[1]) - self._shared
        self._owners = (past % group_size).masked_fill(past < 0, 0)
        self._times = torch.where(past < 0, past, past // group_size + max(first, 0))
        own = (past < 0) | (self._owners == torch.arange(group_size)[:, None])
        real = self._times >= -lengths[self._members()[:, :1], None]
        times = self._times.int().where(own & real, NEVER).to(kind.device)
        self._visible_from = times.repeat_interleave(kind.repeats, dim=1)[:, None]
        self._index(now)

    def place(self, rows: Tensor, times: Tensor) -> Tensor:
        steps = self._shared + (times - max(self._first, 0)) * self._group_size + self._index_in_group[rows]
        return self._group[rows] * self.shape[1] + torch.where(times < 0, times + self._shared, steps)

    def sources(self, locate: Locate) -> Tensor:
        """For each column, the token to fill it with. The masked ones repeat a token, so that they are finite."""
        times = self._times.clamp(max=self._start - 1)
        return locate(self._members()[:, self._owners], times).flatten().to(self._kind.device)

    def keep(self, rows: Tensor, now: int) -> None:
        self._group, self._index_in_group = self._group[rows], self._index_in_group[rows]
        self._index(now)

    def mask(self, like: Tensor) -> Tensor:
        """This step's, for all layers of the kind."""
        visible = self._visible_from <= self._now
        if self._kind.window:
            visible &= self._visible_from > self._now - self._kind.window
        return additive(visible, like)

    def attend(self, store: "Store", query: Tensor, key: Tensor, value: Tensor, mask: Tensor, kernel: Kernel) -> Tensor:
        store.keys.index_copy_(0, self._next, key)
        store.values.index_copy_(0, self._next, value)
        output = kernel(F.embedding(self._queries, query.reshape(-1, query.size(-1))), *store.by_group, mask)
        return F.embedding(self._outputs, output.reshape(-1, output.size(-1)))

    def advance(self) -> None:
        self._now += 1
        self._next += self._group_size

    def _members(self) -> Tensor:
        """[groups, group size]: each group's rows. One that is not full borrows row 0, and its output is dropped."""
        empty = self._group.new_zeros(self.shape[0], self._group_size)
        return empty.index_put_((self._group, self._index_in_group), torch.arange(len(self._group)))

    def _index(self, now: int) -> None:
        # The query heads that share a key head become extra queries, so each key is read once.
        key_heads, repeats, _, device = self._kind
        # Both tables hold places in a flat list of heads' vectors.
        (groups, _), group_size, rows = self.shape, self._group_size, len(self._group)
        by_row = torch.arange(rows * key_heads * repeats).view(rows, key_heads, repeats)
        self._queries = by_row[self._members()].transpose(1, 2).flatten(2).to(device)
        by_group = torch.arange(self._queries.numel()).view(groups, key_heads, group_size, repeats)
        self._outputs = by_group[self._group, :, self._index_in_group].reshape(rows, 1, -1).to(device)
        self._next = self.place(torch.arange(rows), torch.tensor(now)).to(device)


class Store:
    """One layer's keys and values, each [columns of all groups, heads, 1, features]."""

    def __init__(self, keys: Tensor, values: Tensor, sources: Tensor, layout: Layout) -> None:
        self.keys, self.values = (
            F.embedding(sources, states.flatten(1)).view(-1, *states.shape[1:]) for states in (keys, values)
        )
        keys, values = (
            states[:, :, 0].unflatten(0, layout.shape).transpose(1, 2) for states in (self.keys, self.values)
        )
        self.by_group = keys, values
