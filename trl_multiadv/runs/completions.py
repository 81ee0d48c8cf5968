"""Held-out completions with their rewards and rows: JSON lines, one for each prompt and way of decoding."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..credentials import masked, without_credentials
from .files import parse_record, versioned, write_whole

if TYPE_CHECKING:
    from torch import Tensor


class Scored(NamedTuple):
    names: list[str]
    rewards: Tensor  # [prompts, generations, rewards], NaN for missing
    lengths: Tensor  # [prompts, generations]
    truncated: Tensor  # [prompts, generations]
    completions: list[list[object]]  # [prompts][generations]: text or messages, as in TRL's table
    turn_rewards: list[Tensor]  # As in a rollout.
    kl: Tensor | None = None  # [prompts, generations], with a KL budget. Its mean is the mean KL a token.
    reasons: Sequence[Mapping[str, list[str | None]]] = ()  # For each prompt, what each judge said of its completions.


def completions_file(folder: Path, when: str) -> Path:
    return folder / f"held_out_{when}.jsonl"


def write_completions(path: Path, rows: Iterable[Mapping[str, object]], scores: Mapping[str, Scored]) -> None:
    """`scores` holds what each way of decoding gave for `rows`."""
    lines = (
        {
            "index": index,
            "decoding": decoding,
            "row": _plain(without_credentials(row)),
            "completions": _plain(scored.completions[index]),
            "rewards": dict(zip(scored.names, _plain(scored.rewards[index].T.tolist()), strict=True)),
            "lengths": scored.lengths[index].tolist(),
            "truncated": scored.truncated[index].tolist(),
            **({"reasons": scored.reasons[index]} if scored.reasons and scored.reasons[index] else {}),
        }
        for index, row in enumerate(rows)
        for decoding, scored in scores.items()
    )
    write_whole(path, (json.dumps(versioned(line)) for line in lines))


def read_completions(path: Path) -> Iterator[dict[str, Any]]:
    """The file's lines, or none if there is no such file."""
    if path.is_file():
        with path.open("rb") as file:
            yield from (parse_record(line, path, "row", "completions", "rewards") for line in file if line.strip())


def _plain(value: object) -> Any:
    """Strict JSON: text masked, null for NaN, and only the type's name for bytes or an image."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return masked(value)
    if value is None or isinstance(value, int):
        return value
    return f"({type(value).__name__})" if isinstance(value, bytes) or hasattr(value, "tobytes") else str(value)
