"""Choose held-out rows by a hash of the prompt, so that no seed and no order of the rows has a say."""

import hashlib
import re
import unicodedata
from collections.abc import Callable

from trl_multiadv.data.prompts import Prompt
from trl_multiadv.data.table import Table, row_count

# Every word and sign, but not the spaces between them or the invisible characters that come with pasted text.
_TOKEN = re.compile(r"\w+|[^\s\u200b-\u200f\u2060\ufeff]")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def hold_out(table: Table, size: float) -> tuple[Table, Table]:
    """Training and held-out rows, with all the copies of a question on one side."""
    copies: dict[str, list[int]] = {}
    for index, question in enumerate(_questions(table)):
        copies.setdefault(question, []).append(index)
    hashes, wanted, chosen = _hashes(table), row_count(size, len(table)), set[int]()
    for rows in sorted(copies.values(), key=lambda rows: min(hashes[row] for row in rows)):
        if len(chosen) >= wanted:
            break
        chosen.update(rows)
    if len(chosen) == len(table):
        raise ValueError(
            f"eval_size {size:g} leaves nothing to train on: {table.name} has {len(copies)} distinct prompts."
        )
    return table.take([index for index in range(len(table)) if index not in chosen]), table.take(sorted(chosen))


def sample(table: Table, size: float) -> Table:
    """Rows from all over the table, since test sets are often sorted by topic or difficulty."""
    return table.take(sorted(sorted(range(len(table)), key=_hashes(table).__getitem__)[: row_count(size, len(table))]))


def count_shared(train: Table, held_out: Table) -> int:
    return len(set(_questions(train)) & set(_questions(held_out)))


def _hashes(table: Table) -> list[bytes]:
    """Of the text as written. Any other hash would score a stored run on rows that it was trained on."""
    return [hashlib.sha256(_text(prompt, str).encode()).digest() for prompt in table.values("prompt")]


def _questions(table: Table) -> list[str]:
    """What the copies of a prompt share, whatever their spacing, letter case, quotation marks and Unicode form."""
    texts = (unicodedata.normalize("NFKC", _text(prompt, _joined)) for prompt in table.values("prompt"))
    return [" ".join(_TOKEN.findall(text.casefold().translate(_STRAIGHT_QUOTES))) for text in texts]


def _text(prompt: Prompt, read: Callable[[object], str]) -> str:
    """System messages are left out, so that rewording one does not move the split."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(read(message["content"]) for message in prompt if message["role"] != "system")


def _joined(content: object) -> str:
    parts = content if isinstance(content, list) else [content]
    return " ".join(str(part.get("text") or part if isinstance(part, dict) else part) for part in parts)
