"""Read the code that a row starts the model with: HumanEval's prompt, or a `starter_code` column."""

import ast
import re
from typing import NamedTuple

from ..text import content_of, fenced_blocks
from .python_tests import parse, source_of

_CODE_START = re.compile(r"\b(?:from [\w.]++ import |def \w++\(|class \w++[(:])|(?:^|(?<=: ))import ", re.MULTILINE)
_MOST_CUTS = 20


class Starter(NamedTuple):
    """`given` runs before the solution and `helpers` before the tests; `header` opens the function to write."""

    given: str
    helpers: str
    header: str


def read_starter(prompt: object, starter_code: str, entry: str) -> Starter:
    for text in (starter_code, *_passages(prompt)) if entry else ():
        statements = _code_in(text) if f"def {entry}(" in text else []
        if asked := [node for node in statements if isinstance(node, ast.FunctionDef) and node.name == entry]:
            kinds = ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign | ast.FunctionDef | ast.ClassDef
            # What follows the function, such as an example of its use, is not part of the start.
            before = statements[: statements.index(asked[0])]
            given = [node for node in before if isinstance(node, kinds) and not _is_stub(node)]
            # A class has to be the solution's own, for the objects that it returns to be instances of it.
            helpers = [node for node in given if not isinstance(node, ast.ClassDef)]
            asked[-1].body = [ast.Pass()]
            return Starter(source_of(given), source_of(helpers), ast.unparse(asked[-1]).removesuffix("\n    pass"))
    imports = [node for node in _code_in(starter_code) if isinstance(node, ast.Import | ast.ImportFrom)]
    return Starter(source_of(imports), "", "")


def _passages(prompt: object) -> list[str]:
    if isinstance(prompt, list):
        prompt = next((content_of(message) for message in reversed(prompt) if message.get("role") == "user"), "")
    return [*(body for _, body in reversed(fenced_blocks(prompt))), prompt] if isinstance(prompt, str) else []


def _code_in(text: str) -> list[ast.stmt]:
    """The statements from the first line of code up to any prose, or up to a definition that has no body yet."""
    start = _CODE_START.search(text)
    lines = text[start.start() :].split("\n") if start else []
    for _ in range(_MOST_CUTS):
        try:
            return parse("\n".join(lines)).body
        except SyntaxError as error:
            starts = [number for number, line in enumerate(lines[: error.lineno]) if line[:1].strip()]
            lines = lines[: max(starts, default=0)]
    return []


def _is_stub(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and all(
        isinstance(line, ast.Pass | ast.Raise) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in node.body
    )
