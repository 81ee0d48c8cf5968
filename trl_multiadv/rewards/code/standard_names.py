"""Tell what a test checks with from what it checks, where it uses a library's name without importing it.

In `assert isclose(area(1), pi)`, a solution must not supply `isclose` or `pi`. In `assert gcd(4, 6) == 2`, `gcd` is the
task. So a library's name is the solution's only if some check reaches the solution in no other way.
"""

import ast
from collections.abc import Iterable, Iterator, Set
from importlib import import_module

# Not `operator`, `heapq` or `re`: an `add`, a `merge` or a `search` is far more often a task than a means to check one.
_MODULES = ("collections", "copy", "datetime", "decimal", "fractions", "functools", "itertools", "math", "statistics")
_VALUES = {
    name: (module.__name__, getattr(module, name))
    for module in map(import_module, _MODULES)
    for name in getattr(module, "__all__", dir(module))
    if not name.startswith("_")
}
_COMPARISONS = {"isclose": "math", "approx": "pytest", "raises": "pytest", "allclose": "numpy", "array_equal": "numpy"}
_HOMES = {name: module for name, (module, _) in _VALUES.items()} | _COMPARISONS
_PASSED_IN = "<argument>"

Origins = dict[str, list[str]]


def standard_imports(statements: Iterable[ast.stmt], free: Set[str], asked: Set[str]) -> dict[str, str]:
    """The import of each `free` name that the tests check with. `asked` are known to be the solution's."""
    standard = (free - asked) & _HOMES.keys()
    if not standard:
        return {}
    checks = _checks(statements, {name: [name] for name in free | asked} | {"self": []}, free | asked)
    tested = {min(names, key=_unlike_a_task) for names in checks if names and set(names) <= standard}
    return {name: f"from {_HOMES[name]} import {name}" for name in sorted(standard - tested)}


def _unlike_a_task(name: str) -> int:
    """A function is the likeliest, then a class or a constant. Of equals, the first to be evaluated is taken."""
    if name in _COMPARISONS:
        return 2
    value = _VALUES[name][1]
    return isinstance(value, type) or not callable(value)


def _checks(nodes: Iterable[ast.AST], origins: Origins, outside: Set[str]) -> Iterator[list[str]]:
    """For each check, the `outside` names that its values come from. `origins` has those of each variable so far."""
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            # A helper may be handed the solution's results. A test's parameters are data, or its fixtures.
            names = {each.arg for each in node.args.args} - {"self"}
            handed = names & {"candidate"} if node.name.startswith("test") else names
            inner = origins | {name: [_PASSED_IN] for name in handed}
            yield from _checks(node.body, inner, outside)
            origins |= {node.name: _origins([node], origins), "self": inner["self"]}
            continue
        parts = list(ast.iter_child_nodes(node))
        blocks = [part for part in parts if isinstance(part, ast.stmt | ast.ExceptHandler)]
        head = [part for part in parts if not isinstance(part, ast.stmt | ast.ExceptHandler)]
        sources = _origins(head, origins)
        calls_assert = isinstance(node, ast.Expr) and "assert" in ast.unparse(node).partition("(")[0]
        if calls_assert or isinstance(node, ast.Assert | ast.If):
            yield sources
        else:
            for name in (each for part in head for each in ast.walk(part) if isinstance(each, ast.Name)):
                # A variable that is only read may be changed too, by the call that gets it.
                if isinstance(name.ctx, ast.Store) or (name.id in origins and name.id not in outside):
                    origins[name.id] = sources
        yield from _checks(blocks, origins, outside)


def _origins(nodes: Iterable[ast.AST], origins: Origins) -> list[str]:
    found: list[str] = []
    for node in nodes:
        if isinstance(node, ast.Name):
            found += origins.get(node.id, ()) if isinstance(node.ctx, ast.Load) else ()
        elif isinstance(node, ast.Call):
            found += _origins([*node.args, *node.keywords, node.func], origins)
        else:
            found += _origins(ast.iter_child_nodes(node), origins)
    return list(dict.fromkeys(found))
