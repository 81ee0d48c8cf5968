"""Read a table such as OpenR1-Math: a prompt a row, with parallel lists of completions and of their scores."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .parts import Part, Reader
from .rows import LIST_COLUMNS, PROMPT_COLUMNS, Row, find_column, may_be_reward, read_rows


def read_lists(paths: Sequence[Path], first: Row) -> Reader:
    asked, texts = find_column(first, PROMPT_COLUMNS), find_column(first, LIST_COLUMNS)
    assert texts
    return Reader(paths, _parts(paths, asked, texts), _rewards, guesses=True, question_column=asked)


def _rewards(names: list[str]) -> list[str]:
    return [name for name in names if may_be_reward(name)]


def _parts(paths: Sequence[Path], asked: str | None, texts: str) -> Iterator[Part]:
    for path in paths:
        for place, row in read_rows(path):
            if not isinstance(completions := row.pop(texts, None) or [], list):
                raise ValueError(f"{place}: {texts!r} must be a list of completions, not {completions!r:.60}.")
            if completions:
                prompt = row.pop(asked, None) if asked else None
                scores = {name: cell for name, cell in row.items() if isinstance(cell, list) and cell}
                yield Part(place, str(path), place, len(completions), scores, prompt, completions, _cut(row), row)


def _cut(row: Row) -> list[bool | None] | None:
    if isinstance(reasons := row.get("finish_reasons"), list) and reasons:
        return [reason and reason == "length" for reason in reasons]
    if isinstance(complete := row.get("is_reasoning_complete"), list) and complete:
        return [True if each is False else None for each in complete]
    return None
