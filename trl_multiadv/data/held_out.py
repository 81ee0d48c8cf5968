"""Choose held-out rows by a hash of the prompt, so that no seed and no order of the rows has a say."""

import hashlib
import json
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator

from trl_multiadv.data.prompts import Prompt
from trl_multiadv.data.table import Table, row_count
from trl_multiadv.data.tools import TEMPLATE_COLUMN, TOOLS_COLUMN

logger = logging.getLogger(__name__)

# Every word and sign, but not the spaces between them or the invisible characters that come with pasted text.
_TOKEN = re.compile(r"\w+|[^\s\u200b-\u200f\u2060\ufeff]")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_SHOWN = (TOOLS_COLUMN, "image", "images")  # The model sees these too.
# Unless told otherwise, this share of the prompts is held out, within these limits, if it leaves three times as many.
_SPARE_SHARE, _FEWEST_SPARE, _MOST_SPARE = 0.1, 16, 128


def spare_rows(table: Table, whole_rows: bool = False) -> int:
    """How many rows can be held out without being missed."""
    if len(set(_questions(table, whole_rows))) < 4 * _FEWEST_SPARE:
        return 0
    return min(max(row_count(_SPARE_SHARE, len(table)), _FEWEST_SPARE), _MOST_SPARE)


def hold_out(table: Table, size: float, whole_rows: bool = False) -> tuple[Table, Table]:
    """Training and held-out rows, with all the copies of a question on one side.

    With `whole_rows`, every column is part of the question, as it is for an environment that reads them.
    """
    copies: dict[str, list[int]] = {}
    for index, words in enumerate(_questions(table, whole_rows)):
        copies.setdefault(words, []).append(index)
    hashes, wanted, chosen = _hashes(table, whole_rows), row_count(size, len(table)), set[int]()
    for rows in sorted(copies.values(), key=lambda rows: min(hashes[row] for row in rows)):
        if len(chosen) >= wanted:
            break
        chosen.update(rows)
    if len(chosen) == len(table):
        raise ValueError(
            f"eval_size {size:g} leaves nothing to train on: {table.name} has {len(copies)} distinct prompts."
        )
    return table.take([index for index in range(len(table)) if index not in chosen]), table.take(sorted(chosen))


def sample(table: Table, size: float, whole_rows: bool = False) -> Table:
    """Rows from all over the table, since test sets are often sorted by topic or difficulty."""
    hashes = _hashes(table, whole_rows)
    return table.take(sorted(sorted(range(len(table)), key=hashes.__getitem__)[: row_count(size, len(table))]))


def without_copies(table: Table, whole_rows: bool = False, task_column: str | None = None) -> Table:
    """One row for each question, since intervals take every row for independent evidence.

    Another system message, task, set of tools or image makes another question.
    """
    telling = [name for name in table.columns if whole_rows or name in (*_SHOWN, TEMPLATE_COLUMN, task_column)]
    cells = _cells(table, [name for name in telling if name != "prompt"])
    hashes, prompts, kept = _hashes(table, whole_rows), table.values("prompt"), dict[tuple[str, ...], int]()
    for index in sorted(range(len(table)), key=hashes.__getitem__):
        prompt = prompts[index]
        system = "" if isinstance(prompt, str) else repr([each for each in prompt if each["role"] == "system"])
        kept.setdefault((question(prompt), system, cells[index]), index)
    return table if len(kept) == len(table) else table.take(sorted(kept.values()))


def not_in(held_out: Table, train: Table, whole_rows: bool = False) -> list[int]:
    """The held-out rows whose question is not among the training rows'."""
    telling = [name for name in train.columns if name in held_out.columns and (whole_rows or name in _SHOWN)]

    def questions(table: Table) -> Iterator[tuple[str, str]]:
        cells = _cells(table, [name for name in telling if name != "prompt"])
        return zip(map(question, table.values("prompt")), cells, strict=True)

    trained = set(questions(train))
    return [index for index, each in enumerate(questions(held_out)) if each not in trained]


def unseen(held_out: Table, train: Table, whole_rows: bool = False) -> Table:
    if not (kept := not_in(held_out, train, whole_rows)):
        raise ValueError(
            f"Every held-out prompt of {held_out.name} also occurs in the training data, so none would test anything. "
            "Hold out other prompts, or set eval_size: 0."
        )
    if shared := len(held_out) - len(kept):
        logger.warning(
            "%d held-out prompts of %s occur in the training data, and are not scored.", shared, held_out.name
        )
    return held_out.take(kept) if shared else held_out


def _hashes(table: Table, whole_rows: bool) -> list[bytes]:
    """Of the text as written. Any other hash would score a stored run on rows that it was trained on."""
    pairs = zip(table.written or table.values("prompt"), _other_cells(table, whole_rows), strict=True)
    return [hashlib.sha256((_text(prompt, str) + cells).encode()).digest() for prompt, cells in pairs]


def question(prompt: Prompt) -> str:
    """What the copies of a prompt share, whatever their spacing, letter case, quotation marks and Unicode form."""
    text = unicodedata.normalize("NFKC", _text(prompt, _joined))
    return " ".join(_TOKEN.findall(text.casefold().translate(_STRAIGHT_QUOTES)))


def _questions(table: Table, whole_rows: bool) -> list[str]:
    words = map(question, table.values("prompt"))
    return [text + cells for text, cells in zip(words, _other_cells(table, whole_rows), strict=True)]


def _other_cells(table: Table, whole_rows: bool) -> list[str]:
    return _cells(table, [name for name in table.columns if whole_rows and name != "prompt"])


def _cells(table: Table, columns: list[str]) -> list[str]:
    """As stored, since an image's text would change from run to run."""
    if not columns:
        return [""] * len(table)
    rows = table.dataset.select_columns(columns).with_format("arrow")[:].to_pylist()
    return [json.dumps(row, sort_keys=True, default=str) for row in rows]


def _text(prompt: Prompt, read: Callable[[object], str]) -> str:
    """System messages are left out, so that rewording one does not move the split."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(read(message["content"]) for message in prompt if message["role"] != "system")


def _joined(content: object) -> str:
    parts = content if isinstance(content, list) else [content]
    return " ".join(str(part.get("text") or part if isinstance(part, dict) else part) for part in parts)
