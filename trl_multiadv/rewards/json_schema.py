"""A reward for JSON that satisfies a schema."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NoReturn

from pydantic import SkipValidation

from ..validation import Text, checked
from .base import Column, Reward, Scores, decoded, make_reward
from .text import after_thinking, fenced_blocks, text_of


@checked
def json_schema(
    schema: SkipValidation[Mapping | str | Path | None] = None, *, schema_column: Text | None = None
) -> Reward:
    """1 where the completion, or its last fenced block, is JSON that satisfies the schema; else 0.

    Args:
        schema: One schema for all rows: a mapping, or the path of a JSON file. References to other documents are
            refused, never fetched.
        schema_column: The column with each row's own schema; `schema` when neither argument is given.
    """
    if schema is None:
        name = schema_column or "schema"
        return make_reward("json_schema", partial(_score, Column("json_schema", name)), [name])
    if schema_column is not None:
        raise ValueError("Give schema or schema_column, not both.")
    try:
        given = Path(schema).expanduser().read_text("utf-8-sig") if isinstance(schema, str | Path) else schema
        return make_reward("json_schema", partial(_score, _source(given)))
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot use the schema: {error}.") from error


def _score(source: Column | str, /, completions: Sequence[Any], **batch: Any) -> Scores:
    schemas = source.read(batch, _source) if isinstance(source, Column) else [source] * len(completions)
    return [
        None if schema is None else float(_satisfies(text_of(completion), schema))
        for completion, schema in zip(completions, schemas, strict=True)
    ]


def _satisfies(text: str, schema: str) -> bool:
    text = after_thinking(text)
    blocks = [body for language, body in fenced_blocks(text) if language in ("", "json")]
    try:
        return _validator(schema).is_valid(json.loads(blocks[-1] if blocks else text, parse_constant=_not_json))
    except (ValueError, RecursionError, OverflowError):
        return False


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _source(cell: Any) -> str:
    """The schema as JSON text, which unlike a validator can be hashed and pickled."""
    schema = decoded(cell)
    if not isinstance(schema, Mapping):
        raise ValueError("a schema is a JSON object")
    source = json.dumps(dict(schema), default=str)
    _validator(source)
    return source


@lru_cache(maxsize=256)
def _validator(source: str) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    schema = json.loads(source)
    validator = validators.validator_for(schema, default=Draft202012Validator)
    try:
        validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"at {error.json_path}, {error.message}") from error
    # jsonschema's default registry downloads what it lacks. An empty one cannot.
    registry: Any = Registry()
    resource = Resource.from_contents(schema, default_specification=DRAFT202012)
    _check_references(resource, registry.resolver_with_root(resource), set())
    return validator(schema, registry=registry)


def _check_references(resource: Any, resolver: Any, seen: set[int]) -> None:
    """Refuse a bad reference now; validation would reach it only for some completions."""
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(resource.contents, dict) or id(resource.contents) in seen:
        return
    seen.add(id(resource.contents))
    for child in resource.subresources():
        _check_references(child, resolver.in_subresource(child), seen)
    for reference in filter(None, map(resource.contents.get, ("$ref", "$dynamicRef"))):
        try:
            target = resolver.lookup(reference)
        except Unresolvable as error:
            raise ValueError(f"the reference {reference!r} is not within the schema, and none is fetched") from error
        _check_references(DRAFT202012.create_resource(target.contents), target.resolver, seen)
