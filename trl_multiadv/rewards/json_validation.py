"""Check a JSON schema, and JSON against it. `satisfies` may never return, so it runs in a worker process."""

import json
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any, NoReturn

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012


def satisfies(text: str, source: str) -> bool:
    """Whether the JSON `text` fits the schema whose text is `source`. It raises if `text` is not JSON."""
    return _validator(source).is_valid(json.loads(text, parse_constant=_not_json))


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


@lru_cache(maxsize=256)
def _validator(source: str) -> Any:
    schema = json.loads(source)
    draft = validators.validator_for(schema, default=Draft202012Validator)
    schema.pop("$schema", None)  # Or a reference to the root would go back to the draft's own class.
    formats = Draft202012Validator.FORMAT_CHECKER  # Older drafts know fewer, and people write any under them.
    # jsonschema's default registry downloads what it lacks. An empty one cannot.
    return validators.extend(draft, {"uniqueItems": _unique_items})(schema, registry=Registry(), format_checker=formats)


def _unique_items(validator: object, wanted: bool, instance: object, schema: object) -> Iterator[ValidationError]:
    """jsonschema compares every pair of objects, so a long list that is valid would run out of time."""
    if wanted and isinstance(instance, list) and len(set(map(_identity, instance))) < len(instance):
        yield ValidationError("an item is repeated")


def _identity(value: object) -> Hashable:
    """In JSON Schema 1 equals 1.0 but not true, and the order of keys does not count."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


@lru_cache(maxsize=256)
def check_schema(source: str) -> None:
    schema = json.loads(source)
    try:
        validators.validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"at {error.json_path}, {error.message}") from error
    resource = Resource.from_contents(schema, default_specification=DRAFT202012)
    _check_references(resource, Registry().resolver_with_root(resource), set())


def _check_references(resource: Any, resolver: Any, seen: set[int]) -> None:
    """Refuse a bad reference now; validation would reach it only for some completions."""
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
