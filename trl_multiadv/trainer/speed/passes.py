"""Cut rows into forward passes of even size, each within a budget of tokens."""

from bisect import bisect_left
from typing import NamedTuple

from torch import Tensor

from ...fast.packing import find_groups


class Row(NamedTuple):
    number: int
    group: int  # Rows of one group have the same prompt.
    prompt: int
    completion: int


def rows_of(ids: Tensor, mask: Tensor, width: int, packed: bool) -> list[Row]:
    """In the order in which they fill passes best. Unless they are packed, a prompt counts with its padding."""
    groups, _ = find_groups(ids[:, :-width], mask[:, :-width])
    prompts = mask[:, :-width].sum(1).tolist() if packed else [ids.size(1) - width] * len(ids)
    # Up to the last token, whatever gaps the mask has.
    completions = (mask[:, -width:].flip(1).cumsum(1) > 0).sum(1).clamp(min=1).tolist()
    rows = list(map(Row, range(len(ids)), groups.tolist(), prompts, completions))
    return sorted(rows, key=lambda row: row.group if packed else row.completion)


def fill(rows: list[Row], budget: int, packed: bool) -> list[list[Row]]:
    """The fewest passes that keep the rows' order. A row that is over the budget by itself gets a pass of its own."""
    passes: list[list[Row]] = []
    tokens = 0
    for row in rows:
        if passes and packed:
            tokens += row.completion + row.prompt * (row.group != passes[-1][-1].group)
        elif passes:
            tokens = (len(passes[-1]) + 1) * (row.prompt + row.completion)
        if not passes or tokens > budget:
            passes.append([])
            tokens = row.prompt + row.completion
        passes[-1].append(row)
    return passes


def spread(rows: list[Row], budget: int, packed: bool, count: int) -> list[list[Row]]:
    """`count` passes, which is at least what `fill` takes, with the largest as small as can be. Some may be empty."""
    least = bisect_left(range(budget), True, key=lambda tokens: len(fill(rows, tokens, packed)) <= count)
    passes = fill(rows, least, packed)
    return passes + [[] for _ in range(count - len(passes))]
