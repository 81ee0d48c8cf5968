"""A reward for JSON that satisfies a schema."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import SkipValidation

from ..validation import Text, checked
from .base import Reward, column_reward, make_reward
from .columns import decoded
from .text import Turns, after_thinking, fenced_blocks, text_of
from .values import Scores
from .worker import Unfinished, Worker

_WORKER = Worker(f"{__package__}.json_validation")
_CPU_SECONDS = 1.0


@checked
def json_schema(
    schema: SkipValidation[Mapping | str | Path | None] = None, *, schema_column: Text | None = None
) -> Reward:
    """1 where the completion, or its last fenced block, is JSON that satisfies the schema; else 0.

    A completion that takes over one CPU second to check gets 0.

    Args:
        schema: One schema for all rows: a mapping, or the path of a JSON file. References to other documents are
            refused, never fetched.
        schema_column: The column with each row's own schema; `schema` when neither argument is given.
    """
    if schema is None:
        return column_reward("json_schema", schema_column or "schema", _source, _satisfies)
    if schema_column is not None:
        raise ValueError("Give schema or schema_column, not both.")
    try:
        given = Path(schema).expanduser().read_text("utf-8-sig") if isinstance(schema, str | Path) else schema
        return make_reward("json_schema", partial(_score, _source(given)))
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot use the schema: {error}.") from error


def _score(schema: str, /, completions: Sequence[Turns], **_: Any) -> Scores:
    return [float(_satisfies(completion, schema)) for completion in completions]


def _satisfies(completion: Turns, schema: str) -> bool:
    text = after_thinking(text_of(completion))
    blocks = [body for language, body in fenced_blocks(text) if language in ("", "json")]
    try:
        return _WORKER.call("satisfies", blocks[-1] if blocks else text, schema, timeout=_CPU_SECONDS)
    except Unfinished:
        return False


def _source(cell: Any) -> str:
    """The schema as JSON text, which unlike a validator can be hashed and pickled."""
    from .json_validation import check_schema

    schema = decoded(cell)
    if not isinstance(schema, Mapping):
        raise ValueError("a schema is a JSON object")
    source = json.dumps(dict(schema), default=str)
    check_schema(source)
    return source
