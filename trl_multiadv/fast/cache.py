"""Keys and values for decoding, laid out so that rows with the same prompt can read one copy of it.

A lane is one sequence to the attention kernel. It holds a prompt and then, for each step, a column for each of its
seats; a mask hides the other seats. A token's time is its step, or negative in the prompt, which ends at -1.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .attention import Kernel, additive

BALANCE = 8  # Reading a key costs about as much as scoring this many queries against it.
ALIGNMENT = 8  # Of a mask's width. A GPU's kernel copies any other mask on each call.
NEVER = 2**30

Locate = Callable[[Tensor, Tensor], Tensor]
"""From rows and times, where their tokens are kept."""


class Kind(NamedTuple):
    """Layers of one kind share their lanes."""

    key_heads: int
    repeats: int  # Query heads for each key head.
    window: int | None
    device: torch.device


def best_seats(sizes: list[int], prompt: int, steps: int, repeats: int) -> int:
    """The cheapest number of seats for groups of these sizes. It never needs more columns than one seat does.

    More seats read a prompt less often, but each seat's queries pass over the other seats' columns.
    """

    def cost(seats: int) -> int:
        lanes = sum(-(-size // seats) for size in sizes)
        return lanes * (prompt + seats * steps) * (BALANCE + seats * repeats)

    return min(range(1, max(sizes) + 1), key=cost)


class Lanes:
    """Where each live row's tokens are, for the steps from `now` to before `end`. No shape changes in between.

    Args:
        groups, lengths: for each row, the number of its prompt and that prompt's length, on the CPU.
    """

    _next: Tensor  # The column that each row writes in this step.
    _mask: Tensor | None

    def __init__(self, kind: Kind, groups: Tensor, lengths: Tensor, now: int, end: int) -> None:
        self._kind, self._now = kind, now
        first = max(-int(lengths.max()), now + 1 - (kind.window or NEVER))
        self._first, self._shared = first, max(-first, 0)
        steps, sizes = end - max(first, 0), groups.bincount()
        seats = self._seats = best_seats(sizes.tolist(), self._shared, steps, kind.repeats)
        counts = -(-sizes // seats)
        rank = groups.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[groups]
        self._lane, self._seat = (counts.cumsum(0) - counts)[groups] + rank // seats, rank % seats
        self.shape = (int(counts.sum()), -(-(self._shared + seats * steps) // ALIGNMENT) * ALIGNMENT)

        past = torch.arange(self.shape[1]) - self._shared
        self._owners = (past % seats).masked_fill(past < 0, 0)
        self._times = torch.where(past < 0, past, past // seats + max(first, 0))
        own = (past < 0) | (self._owners == torch.arange(seats)[:, None])
        real = self._times >= -lengths[self._occupants()[:, :1], None]
        times = self._times.int().where(own & real, NEVER).to(kind.device)
        self._visible_from = times.repeat_interleave(kind.repeats, dim=1)[:, None]
        self._index()

    def place(self, rows: Tensor, times: Tensor) -> Tensor:
        steps = self._shared + (times - max(self._first, 0)) * self._seats + self._seat[rows]
        return self._lane[rows] * self.shape[1] + torch.where(times < 0, times + self._shared, steps)

    def sources(self, locate: Locate) -> Tensor:
        """For each column, the token to fill it with. The masked ones repeat a token, so that they are finite."""
        times = self._times.clamp(max=self._now - 1)
        return locate(self._occupants()[:, self._owners], times).flatten().to(self._kind.device)

    def keep(self, rows: Tensor) -> None:
        self._lane, self._seat = self._lane[rows], self._seat[rows]
        self._index()

    def attend(self, store: "Store", query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        if self._mask is None:
            visible = self._visible_from <= self._now
            if self._kind.window:
                visible &= self._visible_from > self._now - self._kind.window
            self._mask = additive(visible, query)
        store.keys.index_copy_(0, self._next, key)
        store.values.index_copy_(0, self._next, value)
        output = kernel(F.embedding(self._queries, query.reshape(-1, query.size(-1))), *store.by_lane, self._mask)
        return F.embedding(self._outputs, output.reshape(-1, output.size(-1)))

    def advance(self) -> None:
        self._now, self._next, self._mask = self._now + 1, self._next + self._seats, None

    def _occupants(self) -> Tensor:
        """[lanes, seats]: the row in each. An empty seat borrows row 0, and its output is dropped."""
        empty = self._lane.new_zeros(self.shape[0], self._seats)
        return empty.index_put_((self._lane, self._seat), torch.arange(len(self._lane)))

    def _index(self) -> None:
        # The query heads that share a key head become extra queries, so each key is read once.
        key_heads, repeats, _, device = self._kind
        # Both tables hold places in a flat list of heads' vectors.
        (lanes, _), seats, rows = self.shape, self._seats, len(self._lane)
        by_row = torch.arange(rows * key_heads * repeats).view(rows, key_heads, repeats)
        self._queries = by_row[self._occupants()].transpose(1, 2).flatten(2).to(device)
        by_lane = torch.arange(self._queries.numel()).view(lanes, key_heads, seats, repeats)
        self._outputs = by_lane[self._lane, :, self._seat].reshape(rows, 1, -1).to(device)
        self._next = self.place(torch.arange(rows), torch.tensor(self._now)).to(device)
        self._mask = None


class Store:
    """One layer's keys and values, each [columns of all lanes, heads, 1, features]."""

    def __init__(self, keys: Tensor, values: Tensor, sources: Tensor, lanes: Lanes) -> None:
        self.keys, self.values = (
            F.embedding(sources, states.flatten(1)).view(-1, *states.shape[1:]) for states in (keys, values)
        )
        keys, values = (
            states[:, :, 0].unflatten(0, lanes.shape).transpose(1, 2) for states in (self.keys, self.values)
        )
        self.by_lane = keys, values
