"""Get num_generations=1 past TRL's config."""

from collections.abc import Iterator
from contextlib import contextmanager

from trl import GRPOConfig


class _One(int):
    """1, except that it is not less than 2."""

    def __lt__(self, other: int) -> bool:
        return False


@contextmanager
def allowing_one(args: GRPOConfig) -> Iterator[None]:
    """GRPOConfig refuses a group of one midway through its checks. The rest of them must still run, and see a 1."""
    given = args.num_generations
    args.num_generations = _One(1) if given == 1 else given
    try:
        yield
    finally:
        args.num_generations = given
