"""Call reasoning-gym's scorers, in the worker process.

Several of them hand the answer to `eval` or to sympy's `parse_expr`, which calls `eval`. Their source tells which,
and they are only given answers that hold no code.
"""

import ast
import builtins
import inspect
import keyword
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import sympy
from reasoning_gym.factory import DATASETS, get_score_answer_fn

_NAME = r"[A-Za-z][A-Za-z0-9_]*+"
_ARITHMETIC = re.compile(r"[-+*/^().0-9 \t\n]++")
_FORMULA = re.compile(rf"(?:[0-9]*+\.[0-9]++|[0-9]++|{_NAME}|[-+*/^(), \t\n])++")
_FUNCTION = re.compile(
    "Rational|Integer|Float|Add|Mul|Pow|pow|sqrt|cbrt|root|exp|log|ln|pi|[Aa]bs|sign|a?(?:sin|cos|tan|cot|sec|csc)h?"
)
_TAKEN = {*dir(sympy), *dir(builtins), *keyword.kwlist}  # `parse_expr` makes a symbol of any other name.


def tasks() -> list[str]:
    return list(DATASETS)


def load(task: str) -> None:
    _scorer(task)


def score(answer: str, entry: dict[str, Any]) -> float:
    metadata = entry["metadata"]
    if metadata["source_dataset"] in ("arc_agi", "rearc"):  # They compare with tuples, which JSON turned into lists.
        metadata["output"] = tuple(map(tuple, metadata["output"]))
    scorer, guards = _scorer(metadata["source_dataset"])
    return float(scorer(answer, entry)) if all(guard(answer) for guard in guards) else 0.0


@cache
def _scorer(task: str) -> tuple[Any, list[Callable[[str], Any]]]:
    scorer: Any = get_score_answer_fn(task)
    source = inspect.getsource(inspect.getmodule(scorer) or scorer)
    guards: list[Callable[[str], Any]] = []
    if "sympy" in source and re.search(r"\b(?:parse_expr|sympify)\(", source):
        # Where only the given numbers may be used, `x/x` or `cos(pi)` would bring in another.
        guards.append(_ARITHMETIC.fullmatch if task in ("countdown", "puzzle24") else _is_formula)
    if re.search(r"(?<![\w.])(?:eval|exec)\(", inspect.getsource(scorer)):
        guards.append(_is_inert)
    return scorer, guards


def _is_formula(answer: str) -> bool:
    """Whether each name is a variable or a plain function: not code, nor `integrate`, which would do the task."""
    return bool(_FORMULA.fullmatch(answer)) and all(
        len(name) == 1 or _FUNCTION.fullmatch(name) or name not in _TAKEN for name in re.findall(_NAME, answer)
    )


def _is_inert(answer: str) -> bool:
    """Whether the answer is a literal, a bare word, or not Python at all."""
    try:
        tree = ast.parse(answer)
    except SyntaxError:
        return True
    inert = (ast.Module, ast.Expr, ast.Constant, ast.List, ast.Tuple, ast.Name, ast.Load, ast.UnaryOp, ast.USub)
    return all(isinstance(node, inert) for node in ast.walk(tree))
