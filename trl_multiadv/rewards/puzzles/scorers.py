"""Call reasoning-gym's scorers, in the worker process.

Several of them hand the answer to `eval` or to sympy's `parse_expr`, which calls `eval`. Their source tells which,
and they are only given answers that hold no code. A few pay for plainly wrong answers, and are overruled.
"""

import ast
import builtins
import inspect
import keyword
import re
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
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
_NAN = re.compile(r"(?<![a-z])nan[ij]?(?![a-z])", re.IGNORECASE)
_BLIND_GUESSES = ("qzx", "0")
_TOLERANCE = 1e-4  # That of the library's probabilities.


def tasks() -> list[str]:
    return list(DATASETS)


def load(task: str) -> None:
    _scorer(task)


def score(answer: str, entry: dict[str, Any]) -> float:
    metadata = entry["metadata"]
    if metadata["source_dataset"] in ("arc_agi", "rearc"):  # They compare with tuples, which JSON turned into lists.
        metadata["output"] = tuple(map(tuple, metadata["output"]))
    scorer, guards = _scorer(metadata["source_dataset"])
    stored = str(entry["answer"])
    # NaN is never further from a number than a scorer's tolerance.
    if not all(guard(answer) for guard in guards) or (_NAN.search(answer) and re.search(r"\d", stored)):
        return 0.0
    earned = float(scorer(answer, entry))
    if metadata["source_dataset"] == "puzzle24" and earned >= 1:
        return float(_makes_24(answer, metadata["numbers"]))
    # Scorers with guards may do algebra, for which each guess would use up the answer's time.
    if earned > 0 and not guards and _pays_a_blind_guess(scorer, entry):
        return earned if _same(answer, stored) else 0.0
    return earned


def _pays_a_blind_guess(scorer: Callable[..., float], entry: dict[str, Any]) -> bool:
    for guess in _BLIND_GUESSES:
        with suppress(Exception):  # A scorer may raise anything at an answer that it cannot read.
            if scorer(guess, entry) >= 1 and not _same(guess, str(entry["answer"])):
                return True
    return False


def _same(answer: str, stored: str) -> bool:
    with suppress(ValueError, ZeroDivisionError):
        return abs(Fraction(answer) - Fraction(stored)) <= _TOLERANCE
    return answer.casefold() == stored.strip().casefold()


def _makes_24(answer: str, numbers: list[int]) -> bool:
    """The library takes any four numbers, and rounds the result down."""
    return sorted(map(int, re.findall(r"\d+", answer))) == sorted(numbers) and sympy.parse_expr(answer) == 24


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
