"""Keep the text that a recipe gives to the user's own code out of a run's files. Any of it may be a credential."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from .files import Json

ENTRY_KEYS = frozenset(
    {
        "use",
        "name",
        "weight",
        "only_if",
        "threshold",
        "scale",
        "schedule",
        "noise",
        "score",
        "per",
        "at_least",
        "at_most",
        "tolerance",
    }
)
_SEAL = re.compile(r"sealed-[0-9a-f]{16}")


def with_own_options(settings: Mapping[str, Any], change: Callable[[Any], object]) -> Json:
    """`settings` with `change` applied to each option of the user's own rewards or estimator that holds text."""

    def changed(options: object, owner: object, ours: frozenset[str] = frozenset()) -> object:
        if not isinstance(options, Mapping) or ":" not in str(owner):
            return options
        return {key: each if key in ours or not any(texts_in(each)) else change(each) for key, each in options.items()}

    result = dict(settings)
    if isinstance(entries := result.get("rewards"), list):
        result["rewards"] = [
            changed(each, isinstance(each, Mapping) and each.get("use"), ENTRY_KEYS) for each in entries
        ]
    if "estimator_kwargs" in result:
        result["estimator_kwargs"] = changed(result["estimator_kwargs"], result.get("estimator"))
    return result


def for_sharing(settings: Mapping[str, Any]) -> Json:
    return with_own_options(settings, lambda _: "***")


def sealed(value: object) -> str:
    """A digest that shows whether an option has changed. It is slow to compute, so that a password is slow to guess."""
    return str(value) if is_sealed(value) else _digest(json.dumps(value, default=str))


def is_sealed(value: object) -> bool:
    return isinstance(value, str) and bool(_SEAL.fullmatch(value))


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


@lru_cache(maxsize=256)
def _digest(text: str) -> str:
    return f"sealed-{hashlib.pbkdf2_hmac('sha256', text.encode(), b'trl-multiadv', 200_000, 8).hex()}"
