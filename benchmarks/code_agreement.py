"""Score the reference solutions of HumanEval and MBPP, and stubs of them, with `code_tests`.

    python benchmarks/code_agreement.py DATA

DATA holds humaneval/test.jsonl and mbpp/test.jsonl. A solution should score 1 and a stub 0; `None` is neither.
"""

import argparse
import ast
import json
import time
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from trl_multiadv.rewards import code_tests

Row = dict[str, Any]

TESTS_COLUMNS = {"humaneval": "test", "mbpp": "test_list"}
ALWAYS_EQUAL = "return type('Anything', (), {'__eq__': lambda *_: True, '__hash__': lambda _: 0})()"


def reference(row: Row) -> str:
    return row["code"] if "code" in row else row["prompt"] + row["canonical_solution"]


def stub(program: str, body: str) -> str:
    """The program with `body` in place of each function's own."""
    tree = ast.parse(program)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            node.body = ast.parse(body).body
    return ast.unparse(tree)


def disagreements(rows: list[Row], column: str, body: str | None) -> list[str]:
    """The tasks whose reference does not score 1 or, given a `body`, whose stub does not score 0."""
    programs = [reference(row) if body is None else stub(reference(row), body) for row in rows]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    scores = code_tests(column)(
        prompts=columns.pop("prompt", None), completions=[f"```python\n{code}\n```" for code in programs], **columns
    )
    return [str(row["task_id"]) for row, score in zip(rows, scores, strict=True) if score != (body is None)]


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    table = Table("set", "programs", "agree", "tasks that do not", "seconds")
    for name, column in TESTS_COLUMNS.items():
        rows = read(data / name / "test.jsonl")
        for label, body in {"references": None, "stubs": "return None", "always equal": ALWAYS_EQUAL}.items():
            start = time.perf_counter()
            missed = disagreements(rows, column, body)
            share = f"{1 - len(missed) / len(rows):.1%} of {len(rows)}"
            table.add_row(name, label, share, ", ".join(missed), f"{time.perf_counter() - start:.0f}")
    Console().print(table)


if __name__ == "__main__":
    main()
