"""The pydantic types that options share, and pydantic's errors as sentences that name the key and the nearest name."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from numbers import Real
from typing import Annotated, ParamSpec, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, validate_call
from pydantic_core import ErrorDetails, PydanticKnownError

from .credentials import is_secret, without_credentials
from .names import suggest

P = ParamSpec("P")
T = TypeVar("T")


def _numeric(value: object) -> object:
    """YAML reads 1e-4 as text, and `yes` as a boolean, which pydantic would take for 1."""
    if isinstance(value, bool):
        raise PydanticKnownError("float_type")
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value) if value.isdecimal() else float(value)
    return float(value) if isinstance(value, Real) and not isinstance(value, int) else value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_numeric)]
Whole = Annotated[int, BeforeValidator(_numeric)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_numeric)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_numeric)]
Text = Annotated[str, Field(strict=True, pattern=r"\S")]
Flag = Annotated[bool, Field(strict=True)]
Seconds = Annotated[Number, Field(ge=0.01, le=86_400)]

# By the start of pydantic's name for an error.
_EXPECTED = {
    "float": "a finite number",
    "finite": "a finite number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "a non-empty string",
    "dict": "a mapping",
    "model": "a mapping",
    "list": "a list",
    "tuple": "a list",
    "callable": "a function",
    "greater_than_equal": "at least {ge:g}",
    "greater_than": "above {gt:g}",
    "less_than_equal": "at most {le:g}",
    "less_than": "below {lt:.10g}",
}


def describe(error: ErrorDetails, keys: Iterable[str] = ()) -> str:
    """One of pydantic's errors as a sentence. `keys` are the valid ones, for when a key is unknown."""
    kind, key = error["type"], str(error["loc"][0]) if error["loc"] else "The options"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "missing":
        return f"The key {key!r} is required."
    if kind in ("extra_forbidden", "invalid_key"):
        return f"Unknown key {key!r}. {suggest(key, keys)}".strip()
    return f"{key} {complaint(key, [error], error['input'])}"


def complaint(key: str, errors: Sequence[ErrorDetails], value: object) -> str:
    """The rest of a sentence about `key`, whose value fits none of its types. There is an error for each."""
    last, context = errors[-1], errors[-1].get("ctx", {})
    shown = "what was given" if is_secret(key, {}) else "empty" if value is None else repr(without_credentials(value))
    if "expected" in context:
        choices = re.findall("'([^']*)'", context["expected"])
        return f"cannot be {shown}. {suggest(value, choices)}".strip()
    wanted = [
        next((text for start, text in _EXPECTED.items() if each["type"].startswith(start)), "") for each in errors
    ]
    if not all(wanted):
        return f"cannot be {shown}: {last['msg']}."
    advice = " In YAML, put it in quotes." if last["type"] == "string_type" and value is not None else ""
    return f"must be {' or '.join(dict.fromkeys(wanted)).format_map(context)}, not {shown}.{advice}"


def refuse_unknown(given: Iterable[str], valid: Collection[str]) -> None:
    """For options that no model of ours describes, such as the parameters of a user's function."""
    for key in given:
        if key not in valid:
            raise ValueError(f"Unknown option {key!r}. {suggest(key, valid)}".strip())


@contextmanager
def errors_about(subject: str) -> Iterator[None]:
    """Put `subject` in front of a ValueError's message."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}".strip()) from error


class Options(BaseModel):
    """A set of options with no unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def parse(cls, given: object) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the spelling is the better thing to be told.
            first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            raise ValueError(describe(first, cls.model_fields)) from None


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Check and convert a function's arguments by their annotations."""
    signature = inspect.signature(function)
    validated: Callable[..., T] = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return validated(**signature.bind(*args, **kwargs).arguments)
        except ValidationError as error:
            raise ValueError(describe(error.errors()[0])) from None

    return call
