"""Recognise the layout of a row's tests, from the cell's shape and the names of the columns beside it."""

import ast
import base64
import contextlib
import json
import pickletools
import re
import sys
import threading
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence

from ..columns import decoded
from .problem import Case, Problem
from .python_tests import read_python_tests, split_asserts
from .sandbox.job import Runner
from .starter import read_starter

Row = Mapping[str, object]

_FUNCTION_KEYS = ("fn_name", "func_name")
COMPANIONS = ("prompts", "entry_point", "starter_code", "test_setup_code", "test_imports", "metadata", *_FUNCTION_KEYS)

_KEYS = (("input", "output"), ("stdin", "stdout"), ("input", "expected_output"))
_PACKED = re.compile(r"e[AFJN][A-Za-z0-9+/]{10,}+={0,2}")  # How a zlib stream begins, in base64.
_LARGEST_UNPACKED = 512 << 20
_REAL_NUMBER = re.compile(r"(?<!\S)-?\d++\.\d++(?!\S)")
_ASKED = re.compile(r"(?:def|class|function) (?:named |called )?[`'\"]?(\w+)")
_DIGITS_LOCK = threading.Lock()


@contextlib.contextmanager
def long_integers() -> Iterator[None]:
    """Lift Python's limit of 4,300 digits, which contest data exceeds. No completion is parsed meanwhile."""
    with _DIGITS_LOCK:
        limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(0)
        try:
            yield
        finally:
            sys.set_int_max_str_digits(limit)


def read_problem(row: Row, cell: object) -> Problem:
    """`row` holds those of the `COMPANIONS` that the dataset has."""
    try:
        return _problem(row, _opened(cell))
    except (RecursionError, MemoryError):  # Python's parser reports deep nesting as either.
        raise ValueError("it is nested too deeply") from None


def _problem(row: Row, cell: object) -> Problem:
    tests = _tests(cell)
    entry = re.sub(r"^Solution(\(\))?\.", "", _text(row.get("entry_point")).strip())
    starter_code = _text(row.get("starter_code"))
    setup = _text(row.get("test_imports")) + "\n" + _text(row.get("test_setup_code"))
    scripts = [test for test in tests if isinstance(test, str)]
    examples = [_example(test) for test in tests if not isinstance(test, str)]
    calls = [(_function(example, row, entry, starter_code), example) for example in examples]
    functions = {name for name, _ in calls if name}

    starter = read_starter(row.get("prompts"), starter_code, entry)
    asked = set(_ASKED.findall(f"{row.get('prompts')} {starter_code}"))
    python = read_python_tests(scripts, setup, starter.helpers, entry, asked) if scripts else Problem(())
    # Both are properties of the task, which a single test cannot show.
    wrapped = all(isinstance(example["output"], list) and len(example["output"]) == 1 for example in examples)
    real = any(_REAL_NUMBER.search(_lines(example["output"])) for name, example in calls if not name)
    cases = [_call(name, example, wrapped) if name else _run(example, real) for name, example in calls]
    runner = _runner(cell, examples)
    return Problem(
        (*python.cases, *cases),
        names=python.names | functions | ({"Solution"} if functions or (scripts and entry) else set()),
        given=f"{starter.given}\n{python.given}",
        header=starter.header if scripts else "",
        usual_imports=bool(
            functions or starter_code.strip() or "Solution" in python.names or runner == "LiveCodeBench"
        ),
        runner=runner,
    )


def _runner(cell: object, examples: Sequence[Row]) -> Runner:
    if any(example.get("testtype") == "stdin" for example in examples):
        return "LiveCodeBench"
    in_two_lists = isinstance(cell, Mapping) and all(isinstance(cell.get(key), list) for key in ("input", "output"))
    return "CodeContests" if in_two_lists else "plain"


def _opened(cell: object) -> object:
    """What a cell of text holds."""
    if not isinstance(cell, str):
        return cell
    text = _unpack(cell.strip()) if _PACKED.fullmatch(cell.strip()) else cell
    if not text.lstrip().startswith(("[", "{")):
        return split_asserts(text)
    try:
        return decoded(text)
    except ValueError:
        # KodCode writes its pairs as Python does. What JSON cannot hold, such as a set, cannot reach the checker.
        with contextlib.suppress(SyntaxError, TypeError, ValueError), warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(text.strip())))
        raise


def _tests(cell: object) -> Sequence[object]:
    """The cell as a list of Python sources and of examples."""
    if isinstance(cell, list | tuple):
        return cell
    if not isinstance(cell, Mapping):
        raise ValueError("tests are a list")
    if "inputs" in cell:
        inputs, outputs = cell["inputs"], cell.get("outputs")
    else:
        keys = next((pair for pair in _KEYS[:2] if cell.get(pair[0]) is not None), _KEYS[0])
        inputs, outputs = map(cell.get, keys)
        if not isinstance(inputs, list) or not isinstance(outputs, list):
            return [cell]
        if len(inputs) != len(outputs) and not any("\n" in str(item) for item in inputs + outputs):
            return [cell]  # The lines of one test.
    if not isinstance(inputs, list) or not isinstance(outputs, list) or len(inputs) != len(outputs):
        raise ValueError("the inputs and the outputs must be lists of one length")
    name = _named_function(cell)
    return [{"input": given, "output": wanted, "fn_name": name} for given, wanted in zip(inputs, outputs, strict=True)]


def _unpack(cell: str) -> str:
    """LiveCodeBench's private tests are a pickled string. The pickle is read as data, and never loaded."""
    inflater = zlib.decompressobj()
    try:
        pickled = inflater.decompress(base64.b64decode(cell), _LARGEST_UNPACKED)
    except zlib.error as error:
        raise ValueError(f"it cannot be decompressed ({error})") from error
    if not inflater.eof:
        raise ValueError(f"it is cut short, or unpacks to more than {_LARGEST_UNPACKED >> 20} MiB")
    framing = ("PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP")
    content = ((code.name, value) for code, value, _ in pickletools.genops(pickled) if code.name not in framing)
    name, value = next(content, ("", None))
    if "UNICODE" not in name or next(content, None):
        raise ValueError("it is a pickle of something other than one string")
    return str(value)


def _example(test: object) -> Row:
    for given, wanted in _KEYS:
        if not isinstance(test, Mapping) or given not in test or wanted not in test:
            continue
        if test[wanted] is not None or _named_function(test):  # A function may return None.
            return {**test, "input": test[given], "output": test[wanted]}
    raise ValueError('a test is an assert statement or {"input": ..., "output": ...}')


def _function(example: Row, row: Row, entry: str, starter_code: str) -> str:
    """The function that an example calls; empty if it runs the program."""
    if example.get("testtype") == "stdin":
        return ""
    name = _named_function(example) or _named_function(row)
    if name or example.get("testtype") != "functional":
        return name
    methods = re.findall(r"^[ \t]*+def ([^\W_]\w*+)", starter_code, re.MULTILINE)
    if not entry and len(methods) != 1:
        raise ValueError("a functional test needs `func_name` in the column `metadata`, or `starter_code`")
    return entry or methods[0]


def _named_function(holder: Row) -> str:
    metadata = holder.get("metadata")
    with contextlib.suppress(ValueError):  # Other datasets have a `metadata` of their own.
        metadata = decoded(metadata)
    places = (holder, metadata) if isinstance(metadata, Mapping) else (holder,)
    return next((name for place in places for key in _FUNCTION_KEYS if (name := _text(place.get(key)).strip())), "")


def _call(name: str, example: Row, wrapped: bool) -> Case:
    given, wanted = example["input"], example["output"]
    if isinstance(given, str):  # LiveCodeBench: one JSON argument a line.
        arguments = [decoded(line) for line in given.split("\n") if line.strip()]
        return Case.of("call", name=name, arguments=arguments, accepted=[decoded(wanted)], number_keys=False)
    if not isinstance(given, list):
        raise ValueError(f"an input of {name!r} must be a list of arguments")
    accepted = [wanted, *wanted] if wrapped and isinstance(wanted, list) else [wanted]
    return Case.of("call", name=name, arguments=given, accepted=accepted, number_keys=True)


def _run(example: Row, real: bool) -> Case:
    return Case.of("output", _lines(example["input"]), expected=_lines(example["output"]), real=real)


def _lines(value: object) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)


def _text(cell: object) -> str:
    """A companion's text. It may be a list of lines, or the JSON of one; anything else is an empty cell."""
    if isinstance(cell, str) and cell.startswith("["):
        with contextlib.suppress(ValueError):
            cell = json.loads(cell)
    return _lines(cell) if isinstance(cell, str | list) else ""
