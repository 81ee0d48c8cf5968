"""Recorded rollouts to train on: their scores in memory, and their text in a temporary file that is read by group."""

import os
import pickle
import weakref
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from ..delimited import name_key
from ..prompts import Prompt, as_messages
from .layouts import find_files, open_reader
from .parts import SEVERAL_TURNS, Part
from .rows import COMPLETION_COLUMNS, PROMPT_COLUMNS
from .scores import Scores

Turn = dict[str, object]


class StoredCompletion(NamedTuple):
    prompt: Prompt
    turn: Turn  # The completion, as the assistant's message.
    truncated: bool | None  # None where the layout does not say.
    columns: Mapping[str, object]


class Dump:
    def __init__(self, files: list[Path]) -> None:
        reader = open_reader(files)
        self.question_column, self.flattens = reader.question_column, reader.flattens
        self.is_own = reader.is_own
        self.name = os.path.commonpath(files)
        self.columns: dict[str, None] = {}
        self._texts, self._offsets = TemporaryFile(), array("q")  # noqa: SIM115
        weakref.finalize(self, self._texts.close)
        self._scores = Scores(map(self._keep, reader.parts))
        self.notes = reader.notes
        if not self._scores.count:
            raise ValueError(" ".join([f"{self.name} holds no completions.", *self.notes]))
        self._grouping = grouping = self._scores.grouping()
        self.sizes = grouping.group_sizes
        if self.sizes.max() == 1:
            raise ValueError(
                f"{self.name} has no group of two: each of its {len(self.sizes)} prompts has one completion, so "
                "nothing can be compared. Record several completions for a prompt."
            )
        self._first_part, self._first_row = (each.cumsum() - each for each in (grouping.part_counts, self.sizes))
        self.score_names = self._scores.names(spelt_too=True)

    def find_score(self, name: str) -> str | None:
        """The dump's spelling of a reward's name, if it has scores by that name. Every one must be a number."""
        alike = (each for each in self.score_names if name_key(each) == name_key(name))
        if found := name if name in self.score_names else next(alike, None):
            self._scores.values(found)
        return found

    def score(self, name: str, group: int, place: int) -> float:
        return float(self._scores.values(name)[self._grouping.rows[self._first_row[group] + place]])

    def prompt(self, group: int) -> Prompt:
        return next(self.samples(group)).prompt

    def samples(self, group: int) -> Iterator[StoredCompletion]:
        for part in self._grouping.parts[self._first_part[group] :][: self._grouping.part_counts[group]]:
            self._texts.seek(self._offsets[part])
            prompt, turns, truncated, columns = pickle.load(self._texts)
            yield from (
                StoredCompletion(prompt, turn, cut, columns) for turn, cut in zip(turns, truncated, strict=True)
            )

    def _keep(self, part: Part) -> Part:
        truncated = part.truncated or [None] * part.size
        try:
            if part.unfit or part.completions is None or part.prompt in (None, "", []):
                raise ValueError(part.unfit or _no_text(part))
            if {len(part.completions), len(truncated)} != {part.size}:
                raise ValueError(f"the lists for its {part.size} completions differ in length.")
            kept = _prompt(part.prompt), list(map(_turn, part.completions)), truncated, part.columns
        except ValueError as error:
            raise ValueError(f"{part.place}: {error}") from None
        self.columns |= dict.fromkeys(part.columns)
        self._offsets.append(self._texts.tell())
        pickle.dump(kept, self._texts)
        return part._replace(group=(part.group, repr(part.prompt)))  # A group is trained on under one prompt.


def open_dump(path: str | Path) -> Dump:
    """The last dump is kept while its files stay the same, since checks, training and comparisons all ask for it."""
    files = find_files(Path(path).expanduser(), with_text=True)
    return _read(tuple((file.absolute(), file.stat().st_size, file.stat().st_mtime_ns) for file in files))


@lru_cache(maxsize=1)
def _read(files: tuple[tuple[Path, int, int], ...]) -> Dump:
    return Dump([file for file, *_ in files])


def _no_text(part: Part) -> str:
    what, names = ("completion", COMPLETION_COLUMNS) if part.completions is None else ("prompt", PROMPT_COLUMNS)
    return f"there is no text of the {what} to train on. It belongs in one of the columns {', '.join(names)}."


def _prompt(cell: object) -> Prompt:
    messages = as_messages(cell)
    for message in messages or ():
        if isinstance(content := message["content"], list) and any(_is_media(part) for part in content):
            raise ValueError("the prompt had an image or other media, which a dump does not keep.")
    return messages or str(cell)


def _is_media(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") != "text"


def _turn(cell: object) -> Turn:
    if cell is None:
        raise ValueError("a completion has no text to train on. Remove it, with its scores.")
    if not isinstance(cell, list | dict):
        return {"role": "assistant", "content": str(cell)}
    turns: Sequence[object] = cell if isinstance(cell, list) else [cell]
    if len(turns) != 1 or not isinstance(turn := turns[0], dict):
        raise ValueError(SEVERAL_TURNS)
    if (role := turn.get("role") or "assistant") not in ("assistant", "model"):
        raise ValueError(f"the completion is a message of the role {role!r:.40}, which the model did not write.")
    return {"role": "assistant", "content": ""} | {key: value for key, value in turn.items() if value is not None}
