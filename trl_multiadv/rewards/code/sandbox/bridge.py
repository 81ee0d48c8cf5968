"""Let a test in one process use a solution in another.

Data crosses by value, as JSON, and is rebuilt from the receiver's own types, so a solution cannot bring its own
`__eq__` to a comparison. Any other object stays where it is, and the receiver gets a `Remote`.
"""

import builtins
import contextlib
import json
import operator
import os
import sys
from collections import deque, namedtuple
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .job import TEST_MODULES
from .verdicts import ERROR

answers: set[int] = set()
"""Hashes of what the solution has answered in this process's one test."""

_HANDLES = ("mine", "function")
_LONGEST_MESSAGE = 64 << 20
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_BYTES = {kind.__name__: kind for kind in (bytes, bytearray)}
# Classes that are rebuilt from their text: the module, and the method that parses it.
_FROM_TEXT = {
    "complex": ("builtins", "__call__"),
    "Fraction": ("fractions", "__call__"),
    "Decimal": ("decimal", "__call__"),
    "date": ("datetime", "fromisoformat"),
    "time": ("datetime", "fromisoformat"),
    "datetime": ("datetime", "fromisoformat"),
}
# The only classes that a solution can name to a test. With `exec` or `type`, it could run code there.
_TYPES: dict[str, type] = {
    **{kind.__name__: kind for kind in (type(None), object, bool, int, float, complex, str, dict, range)},
    **{name: kind for name, kind in vars(builtins).items() if isinstance(kind, type) and issubclass(kind, Exception)},
    **_COLLECTIONS,
    **_BYTES,
}


def _public(access: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(owner: object, name: str, *value: object) -> Any:
        if name.startswith("_") or any(kind.__module__ not in TEST_MODULES for kind in type(owner).__mro__[:-1]):
            raise AttributeError(name)
        return access(owner, name, *value)

    return guarded


# A solution may use what a test has handed to it, but not look behind it: a function's globals hold the answers.
_TEST_OFFERS: dict[str, Callable[..., Any]] = {
    **{func.__name__: func for func in (isinstance, iter, next, len, bool, operator.call, operator.eq)},
    **{func.__name__: _public(func) for func in (getattr, setattr)},
}
_SOLUTION_OFFERS: dict[str, Callable[..., Any]] = {
    **{func.__name__: func for func in (getattr, setattr, isinstance, iter, next, len, bool, str, repr)},
    **{name: getattr(operator, name) for name in ("call", "getitem", "setitem", "eq", "add", "mul")},
}


class Bridge:
    def __init__(self, descriptor: int, *, in_test: bool) -> None:
        self._reader, self._writer = os.fdopen(descriptor, "rb"), os.fdopen(os.dup(descriptor), "wb")
        self._in_test = in_test
        self._ours: dict[int, Any] = {}
        self._theirs: dict[int, Remote] = {}
        self._their_errors: dict[int, type] = {}

    def ask(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        sent = [self._encode(argument) for argument in args]
        self._send("ask", operation, sent, self._encode(kwargs))
        kind, value, changed = self.serve()
        if self._in_test and operation == "call" and not (isinstance(value, list) and value[0] in _HANDLES):
            answers.add(hash(json.dumps([kind, value, changed])))
        for index, after in changed:
            _overwrite(args[index], self._decode(after))
        if kind == "result":
            return self._decode(value)
        error_class = self._decode(value[0])
        if not (isinstance(error_class, type) and issubclass(error_class, Exception)):
            error_class = Exception
        if issubclass(error_class, StopIteration) and operation != "next":
            error_class = RuntimeError  # It would end `all(map(solution, ...))` early, and true.
        error = error_class.__new__(error_class)
        error.args = (str(value[1]),)
        vars(error)["remote"] = True
        raise error

    def serve(self) -> list[Any]:
        """Answer the other side's requests until it sends something else, and return that."""
        while (message := self._receive())[0] == "ask":
            _, operation, sent, keywords = message
            args, kwargs = [self._decode(argument) for argument in sent], self._decode(keywords)
            try:
                reply = ["result", self._encode(self._perform(operation, args, kwargs))]
            except Exception as error:
                reply = ["error", [self._encode(type(error)), str(error)]]
            # Tests of a function that works in place look at its arguments afterwards.
            after = [self._encode(argument) for argument in args]
            self._send(*reply, [(index, now) for index, now in enumerate(after) if now != sent[index]])
        return message

    def announce(self, value: Any) -> None:
        self._send("result", self._encode(value), [])

    def announced(self) -> Any:
        return self._decode(self._receive()[1])

    def _perform(self, operation: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not self._in_test:
            return _SOLUTION_OFFERS[operation](*args, **kwargs)
        if operation not in _TEST_OFFERS or id(args[0]) not in self._ours:
            raise TypeError(f"a test's object does not offer {operation}")
        return _TEST_OFFERS[operation](*args, **kwargs)

    def _send(self, *message: Any) -> None:
        try:
            self._writer.write(json.dumps(message).encode() + b"\n")
            self._writer.flush()
        except OSError:
            os._exit(ERROR)

    def _receive(self) -> list[Any]:
        try:
            return json.loads(self._reader.readline(_LONGEST_MESSAGE))
        except (OSError, ValueError):
            os._exit(ERROR)  # Not an exception, which a test that expects one would take for success.

    def _encode(self, value: Any) -> Any:
        if isinstance(value, Remote):
            return ["yours", value._key]
        if "numpy" in sys.modules and type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, int) and value.bit_length() > 64:
            return ["int", hex(value)]
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["namedtuple", [list(value._fields), [self._encode(item) for item in value]]]
        if type(value).__module__ == "solution":  # Even a subclass of dict or list: the test may call its methods.
            return self._keep(value)
        if isinstance(value, dict):
            return ["dict", [[self._encode(key), self._encode(item)] for key, item in value.items()]]
        if isinstance(value, range):
            return ["range", [value.start, value.stop, value.step]]
        for name, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return [name, [self._encode(item) for item in value]]
        if isinstance(value, bytes | bytearray):
            return ["bytes" if isinstance(value, bytes) else "bytearray", value.hex()]
        name = type(value).__name__
        if name in _FROM_TEXT and type(value).__module__ == _FROM_TEXT[name][0]:
            return [name, str(value)]
        return self._encode_callable(value) if callable(value) else self._keep(value)

    def _encode_callable(self, value: Any) -> list[Any]:
        name = getattr(value, "__name__", None)
        if not isinstance(name, str):
            return self._keep(value)
        if _TYPES.get(name) is value:
            return ["type", name]
        if self._in_test and (path := _standard_path(value)):
            return ["standard", path]
        if isinstance(value, type) and issubclass(value, Exception):
            if keys := [key for key, copy in self._their_errors.items() if copy is value]:
                return ["yours", keys[0]]
            base = next(kind for kind in value.__bases__ if issubclass(kind, Exception))
            return ["error class", [self._keep(value)[1], name, self._encode(base)]]
        return ["function", [self._keep(value)[1], name]]

    def _keep(self, value: Any) -> list[Any]:
        self._ours[id(value)] = value
        return ["mine", id(value)]

    def _decode(self, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        name, content = value
        if name in _COLLECTIONS:
            return _COLLECTIONS[name](map(self._decode, content))
        if name in _BYTES:
            return _BYTES[name](bytes.fromhex(content))
        if name in _FROM_TEXT:
            module, method = _FROM_TEXT[name]
            return getattr(getattr(import_module(module), name), method)(content)
        match name:
            case "int":
                return int(content, 16)
            case "range":
                return range(*content)
            case "namedtuple":
                make: Any = namedtuple
                return make("Result", content[0], rename=True)(*map(self._decode, content[1]))
            case "dict":
                return {self._decode(key): self._decode(item) for key, item in content}
            case "yours":
                return self._ours[content]
            case "type":
                return _TYPES[content]
            case "standard" if not self._in_test:
                return operator.attrgetter(content[1])(import_module(content[0]))
            case "error class":
                key, title, base = content
                return self._their_errors.setdefault(key, type(title, (self._decode(base),), {}))
            case "function":
                remote = self._decode(["mine", content[0]])
                vars(remote)["__name__"] = str(content[1])
                return remote
        return self._theirs.setdefault(content, Remote(self, content))


def _standard_path(value: Any) -> list[str] | None:
    """Where the standard library has this class or function, such as `abs`, `math.sqrt` or `str.upper`."""
    module = getattr(getattr(value, "__objclass__", value), "__module__", None) or ""
    if module.partition(".")[0] in sys.stdlib_module_names:
        with contextlib.suppress(AttributeError, KeyError):
            if operator.attrgetter(value.__qualname__)(sys.modules[module]) is value:
                return [module, value.__qualname__]
    return None


def _overwrite(original: Any, changed: Any) -> None:
    if type(original) is type(changed) and isinstance(original, list | bytearray | deque | dict | set):
        original.clear()
        (original.update if isinstance(original, dict | set) else original.extend)(changed)


def _forwarded(operation: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: self._bridge.ask(operation, self, *args, **kwargs)


class Remote:
    """An object of the other process. It never equals plain data, and has no `-` or `<` to fake closeness with."""

    _bridge: Bridge
    _key: int

    def __init__(self, bridge: Bridge, key: int) -> None:
        vars(self).update(_bridge=bridge, _key=key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Remote) and bool(self._bridge.ask("eq", self, other))

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Remote) and bool(self._bridge.ask("isinstance", instance, self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):  # numpy would take the answer for an address in this process.
            raise AttributeError(name)
        return self._bridge.ask("getattr", self, name)

    __hash__ = object.__hash__
    __call__ = _forwarded("call")
    __setattr__ = _forwarded("setattr")
    __getitem__ = _forwarded("getitem")
    __setitem__ = _forwarded("setitem")
    __iter__ = _forwarded("iter")
    __next__ = _forwarded("next")
    __len__ = _forwarded("len")
    __bool__ = _forwarded("bool")
    __str__ = _forwarded("str")
    __repr__ = _forwarded("repr")
    __add__ = _forwarded("add")
    __mul__ = _forwarded("mul")
