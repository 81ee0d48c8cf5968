"""Find which of many phrases occur in a text, in a time that grows with the text and hardly with their number."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator


class Phrases:
    """Phrases and texts are words with single spaces between them, and only whole words match.

    In sorted order, every phrase that a text starts with is also the start of the last phrase before that text.
    """

    def __init__(self, phrases: Iterable[str]) -> None:
        self._sorted = sorted({f"{phrase} " for phrase in phrases if phrase})
        self._first_words = {phrase[: phrase.index(" ")] for phrase in self._sorted}
        self._longest = max(map(len, self._sorted), default=0)
        self._shorter: list[int] = []  # The longest other phrase that each starts with, or -1.
        for index, phrase in enumerate(self._sorted):
            self._shorter.append(self._start_of(phrase, index - 1))

    def within(self, text: str) -> Iterator[str]:
        padded, place = f"{text} ", 0
        for word in text.split(" "):
            if word in self._first_words:
                rest = padded[place : place + self._longest]
                index = self._start_of(rest, bisect_right(self._sorted, rest) - 1)
                while index >= 0:
                    yield self._sorted[index][:-1]
                    index = self._shorter[index]
            place += len(word) + 1

    def _start_of(self, text: str, index: int) -> int:
        while index >= 0 and not text.startswith(self._sorted[index]):
            index = self._shorter[index]
        return index
