"""Read our reward log: a group a line."""

from collections.abc import Iterator
from pathlib import Path

from ...runs import reward_log
from .parts import Part, Reader

_NO_TEXT = "the reward log has no text to train on. Record it with log_reward_text=True."


def read_log(path: Path) -> Reader:
    return Reader([path], _parts(path), is_own=True)


def _parts(path: Path) -> Iterator[Part]:
    for number, group in enumerate(reward_log.read_groups(path), start=1):
        place = f"{path}: group {number}"
        try:
            (size,) = set(map(len, group["rewards"].values()))
            part = Part(
                place,
                (group["step"], group["batch"]),
                number,
                size,
                group["rewards"],
                group.get("prompt"),
                group.get("completions"),
                group.get("truncated"),
                {"task": group["task"]} if "task" in group else {},
                {name: float(weight) for name, weight in group["weights"].items()},
                None if "completions" in group else _NO_TEXT,
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{place} is damaged ({type(error).__name__}: {error}).") from error
        yield part
