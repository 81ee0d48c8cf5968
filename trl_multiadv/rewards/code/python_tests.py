"""Find the tests in Python source: asserts, a script, `check(candidate)`, or a pytest or unittest file.

Nothing is run here. A test must be seen to reach a check, since every program would pass one that does not.
"""

import ast
import builtins
import re
import symtable
import sys
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec

from .problem import Case, Problem
from .sandbox.job import CANDIDATE, REAL_MODULES, Kind
from .standard_names import standard_imports

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_CHECKING_CALL = re.compile("assert|^(raises|warns|fail)$")
_PYTEST_SETUP = re.compile("(setup|teardown)_?(module|function)", re.IGNORECASE)
_TESTING_NAME = re.compile("test|check|verif|valid|main|run")
# A test may use these to look at what the program did, without naming anything in it.
_LOOKING = {"open", "eval", "exec", "globals", "vars", "dir", "getattr", "hasattr", "print", "__import__"}


def parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Datasets are full of escapes such as "\d".
        try:
            return ast.parse(source)
        except ValueError as error:  # A null byte, or half a character.
            raise SyntaxError(str(error)) from error


def split_asserts(source: str) -> list[str]:
    """A text of nothing but asserts is one test each."""
    statements = _statements(source)
    only_asserts = statements and all(isinstance(statement, ast.Assert) for statement in statements)
    return list(map(ast.unparse, statements)) if only_asserts else [source]


def read_python_tests(sources: Sequence[str], setup: str, helpers: str, entry: str, asked: set[str]) -> Problem:
    """`helpers` and `setup` run in each test's own process: a solution must not supply what it is checked with.

    `asked` are the functions and classes that the prompt names.
    """
    files = [_statements(source) for source in sources]
    prepared = _statements(setup)
    statements = [*prepared, *(statement for file in files for statement in file)]
    nodes = list(_walk(statements))
    undefined = _undefined_names(source_of(statements))
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    names = undefined - vars(builtins).keys() - (owners & REAL_MODULES.keys()) - {"__file__"}
    before = [helpers] if names.intersection(re.findall(r"\w+", helpers)) else []
    names |= {entry} - {""}
    module = _module_under_test(nodes, names)
    if missing := _missing(_imported(statements) - {module}):
        raise ValueError(f"the tests import {missing[0]!r}, which is not installed")
    aliases = {module} | {
        node.asname or module for node in nodes if isinstance(node, ast.alias) and node.name == module
    }
    asked = (asked & names) | aliases | {entry}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == module:
            names |= {alias.name for alias in node.names} - {"*"}
            asked |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in aliases:
            names.add(node.attr)
    standard = standard_imports(statements, names & undefined, asked)
    if names - standard.keys():  # Tests of nothing but the standard library would test no program.
        names -= standard.keys()
        before[:0] = standard.values()
    # Tests that use nothing but one built-in, as in `assert sum(10, 15) == 6`, mean the solution's.
    if not names and len(shadowed := (_called(nodes) & undefined) - _LOOKING) == 1:
        names = shadowed
        before.append(f"from {module} import {min(names)}")
    before.append(source_of(prepared))
    cases = [
        Case.of(kind, sources=[*before, source], module=module, **({"test": test} if test else {}))
        for file in files
        for kind, source, test in _tests_in(file, entry)
    ]
    imports = [node for node in prepared if _imported([node]) and _imported([node]) <= sys.stdlib_module_names]
    return Problem(tuple(cases), frozenset(names), given=source_of(imports))


def _tests_in(statements: list[ast.stmt], entry: str) -> list[tuple[Kind, str, str]]:
    """Each test's kind, its source, and its name for pytest."""
    methods = list(_test_methods(statements))
    statements = _without_runners(statements)
    source = source_of(statements)
    nodes = list(_walk(statements))
    functions = {node.name: node for node in statements if isinstance(node, _Function)}
    # To mention a test is not to run it. Nor is calling it where failures are swallowed, as unittest's runners do.
    tried = _walk(node for node in nodes if isinstance(node, ast.Try))
    idle = {name for name, function in functions.items() if name.startswith("test") and not _required(function)}
    idle = idle - (_called(nodes) - _called(tried)) | {name.partition("::")[0] for name, _ in methods}
    definitions: dict[str, list[ast.AST]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, _Definition) and node.name not in idle:
            definitions[node.name].append(node)

    def checks(*start: ast.AST) -> bool:
        return _checks(_reached(start, definitions))

    is_script = checks(*(node for node in statements if not isinstance(node, _Definition)))
    tests: list[tuple[Kind, str, str]] = [("pytest", source, name) for name, method in methods if checks(method)]
    used = {name for node in statements for name in _loaded(ast.walk(node)) if name != getattr(node, "name", None)}
    needs_pytest = "pytest" in _imported(nodes) or any(map(_PYTEST_SETUP.fullmatch, functions))
    for name, function in functions.items():
        if name in used - idle or not checks(function):
            continue
        if isinstance(function, ast.AsyncFunctionDef):
            raise ValueError(f"the test {name!r} is async, which is not supported")
        required = _required(function)
        is_test = name.startswith("test") and not any("fixture" in ast.unparse(d) for d in function.decorator_list)
        if is_test and required != ["candidate"] and (needs_pytest or required or function.decorator_list):
            tests.append(("pytest", source, name))
        elif function.decorator_list or _PYTEST_SETUP.fullmatch(name):
            continue
        elif (is_script or methods) and required != ["candidate"] and not _TESTING_NAME.search(name):
            continue  # A helper that these tests happen not to use.
        elif not required:
            tests.append(("script", f"{source}\n{name}()", ""))
        elif len(required) == 1 and (
            name == "check" or required == ["candidate"] or (entry and not tests and not is_script)
        ):
            if not entry:
                raise ValueError(f"nothing calls {name}(), and no column `entry_point` names the function to give it")
            tests.append(("script", f"{source}\n{name}({CANDIDATE}({entry!r}))", ""))
    # The top level runs in every test, apart from `if __name__ == "__main__"`. Alone, it might pay for no work.
    if is_script and (not tests or checks(*(node for node in statements if isinstance(node, ast.If)))):
        tests.append(("script", source, ""))
    if not tests:
        raise ValueError(f"the test {source[:40]!r} checks nothing")
    return tests


def _without_runners(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Leave out `unittest.main()` and the like, which would end the process."""
    runners = {"unittest.main", "pytest.main"}
    for node in _walk(statements):
        if isinstance(node, ast.ImportFrom) and node.module in ("unittest", "pytest"):
            runners |= {alias.asname or alias.name for alias in node.names if alias.name == "main"}
    return [
        statement
        for statement in statements
        if isinstance(statement, _Definition)
        or not any(isinstance(node, ast.Call) and ast.unparse(node.func) in runners for node in ast.walk(statement))
    ]


def _required(function: _Function) -> list[str]:
    names = [argument.arg for argument in function.args.posonlyargs + function.args.args]
    return names[: len(names) - len(function.args.defaults)]


def _test_methods(statements: list[ast.stmt]) -> Iterator[tuple[str, _Function]]:
    methods: dict[str, dict[str, _Function]] = {}
    collected: set[str] = set()
    for node in statements:
        if not isinstance(node, ast.ClassDef):
            continue
        bases = [ast.unparse(base) for base in node.bases]
        inherited = {name: method for base in reversed(bases) for name, method in methods.get(base, {}).items()}
        methods[node.name] = inherited | {item.name: item for item in node.body if isinstance(item, _Function)}
        if any(base.endswith("TestCase") or base in collected for base in bases):
            collected.add(node.name)
        if node.name in collected or node.name.startswith("Test"):
            tests = {name: method for name, method in methods[node.name].items() if name.startswith("test")}
            yield from ((f"{node.name}::{name}", method) for name, method in tests.items())


def _reached(start: Sequence[ast.AST], definitions: dict[str, list[ast.AST]]) -> list[ast.AST]:
    """All nodes of `start`, and of the definitions that it mentions, and so on."""
    nodes: list[ast.AST] = []
    seen: set[str] = set()
    waiting = list(start)
    while waiting:
        nodes.append(node := waiting.pop())
        # An inner function runs only if something mentions it, or a decorator has it.
        waiting += [
            child
            for child in ast.iter_child_nodes(node)
            if not isinstance(child, _Function) or child.decorator_list or isinstance(node, ast.ClassDef)
        ]
        name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
        if name not in seen:
            seen.add(name)
            waiting += definitions.get(name, ())
    return nodes


def _checks(nodes: Sequence[ast.AST]) -> bool:
    called = (getattr(n.func, "attr", getattr(n.func, "id", "")) for n in nodes if isinstance(n, ast.Call))
    return any(isinstance(node, ast.Assert | ast.Raise) for node in nodes) or any(map(_CHECKING_CALL.search, called))


def _module_under_test(nodes: Sequence[ast.AST], free_names: set[str]) -> str:
    """`solution`, or the one module that is not installed if the tests can reach the program in no other way."""
    imported = _imported(nodes)
    missing = _missing(imported)
    return missing[0] if len(missing) == 1 and not free_names and "solution" not in imported else "solution"


def _missing(modules: set[str]) -> list[str]:
    """A `main` that can be imported here is the user's own script."""
    others = modules - sys.stdlib_module_names - {"solution"}
    return sorted(name for name in others if name == "main" or not (name in sys.modules or find_spec(name)))


def _imported(nodes: Sequence[ast.AST]) -> set[str]:
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {module.partition(".")[0] for module in modules}


def _undefined_names(source: str) -> set[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tables = [symtable.symtable(source, "<test>", "exec")]
    except SyntaxError as error:
        raise ValueError(f"a test is not Python ({error.msg})") from error
    for table in tables:
        tables += table.get_children()
    symbols = [symbol for table in tables for symbol in table.get_symbols() if symbol.is_global()]
    defined = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    return {symbol.get_name() for symbol in symbols} - defined


def _called(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}


def _loaded(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _statements(source: str) -> list[ast.stmt]:
    try:
        try:
            return parse(source.strip()).body
        except IndentationError:
            return parse(textwrap.dedent(source)).body
    except SyntaxError as error:
        raise ValueError(f"a test is not Python ({error.msg})") from error


def _walk(statements: Iterable[ast.stmt]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))


def source_of(statements: Iterable[ast.stmt]) -> str:
    return "\n".join(map(ast.unparse, statements))
