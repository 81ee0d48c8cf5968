"""How rewards that are given per turn get from the functions into a rollout."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from accelerate.utils import gather_object
from torch import Tensor

from ...rewards.scorer import RewardError
from ...rewards.values import TurnSum


def count_turns(tool_mask: Sequence[int]) -> int:
    return sum(before < after for before, after in pairwise([0, *tool_mask]))


def gather_turns(
    returned: Mapping[str, Sequence[object]], names: Sequence[str], rewards: Tensor, counts: Sequence[int]
) -> list[Tensor]:
    """A matrix [turns, rewards] for each completion of all ranks, from what this rank's per-turn rewards `returned`.

    A plain number is earned in the last turn, and so lies ahead of every turn.
    """
    tables = [torch.full((max(count, 1), len(names)), torch.nan, dtype=torch.float64) for count in counts]
    for table, row in zip(tables, rewards, strict=True):
        table[-1] = row
    own = {name: [_turns_of(value) for value in values] for name, values in returned.items()}
    ranks: list[dict[str, list[tuple[float, ...] | None]]] = gather_object([own])
    for name in own:
        for row, turns in enumerate(each for rank in ranks for each in rank[name]):
            if turns is None or not counts[row]:
                continue
            if len(turns) != counts[row]:
                raise RewardError(
                    f"Per-turn reward {name!r} returned {len(turns)} number(s) for completion {row}, which has "
                    f"{counts[row]} assistant turn(s). Return one for each, the turn that calls no tool included; "
                    "it may be 0 or None."
                )
            tables[row][:, names.index(name)] = torch.tensor(turns, dtype=torch.float64)
    return tables


def _turns_of(value: object) -> tuple[float, ...] | None:
    return value.turns if isinstance(value, TurnSum) else None
