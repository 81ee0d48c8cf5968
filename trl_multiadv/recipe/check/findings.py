"""One thing that `check` has to say."""

from dataclasses import dataclass

from ...credentials import masked

_LONGEST_QUOTE = 80


@dataclass(frozen=True)
class Finding:
    reward: str | None
    """None for the recipe as a whole."""
    message: str
    is_problem: bool = True
    """Otherwise it is a note, which a sound recipe can get."""

    def __str__(self) -> str:
        return self.message if self.reward is None else f"Testing the reward {self.reward!r}: {self.message}"


def quote(text: str) -> str:
    text = masked(text)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…")
