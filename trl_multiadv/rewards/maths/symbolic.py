"""Symbolic comparison by math-verify. Only the worker process imports this, since a call may never return."""

import logging
import re
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse, verify
from sympy.core.relational import Relational

from . import comparison
from .notation import GREEK, rounding_error
from .structure import ALTERNATIVES, CONJUNCTIONS, is_bracketed, is_condition, split, without_set_builder

logging.disable()

# Its list of units includes single letters, and would read 2t as 2.
_LATEX = LatexExtractionConfig(
    normalization_config=LatexNormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none", equations=False
    )
)

_SYMBOL = re.compile(
    rf"\\(?:text\w*|math\w+|operatorname|begin|end)\{{[^{{}}]*\}}"
    rf"|(?P<letter>\\(?i:{GREEK}|hbar|ell)(?![A-Za-z])|[A-Za-z])"
    r"(?P<marks>(?: ?_ ?(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\[A-Za-z]+|\w)|'|\^\{?\\prime\}?)*)|\\[A-Za-z]+"
)


def compare(gold: str, answer: str, question: str) -> bool:
    return comparison.equal(gold, answer, question, _same)


def readable(gold: str) -> bool:
    return _parse(gold, "") is not None


def _same(gold: str, answer: str) -> bool:
    # math-verify ignores case, which is kind to X for x, but makes R - r zero.
    letters = [{found["letter"] for found in _SYMBOL.finditer(side)} - {None} for side in (gold, answer)]
    cased = " ".join(sorted({x for side in letters for x in side if x != x.lower() and x.lower() in side}))
    try:
        if any(map(is_condition, (gold, answer))) and (regions := _regions(gold, answer, cased)):
            # math-verify would take the set of 1 and 4 for the open interval between them.
            alike = len({isinstance(region, sympy.FiniteSet) for region in regions}) == 1
            return alike and _same_expression(*regions, Fraction(0))
        tolerance = max(rounding_error(gold), rounding_error(answer))
        return _same_expression(_parse(gold, cased), _parse(answer, cased), tolerance)
    except (ArithmeticError, AttributeError, NotImplementedError, TypeError, ValueError):
        return False  # sympy's ways of saying that it cannot compare them. Other values of a list may still match.


def _regions(gold: str, answer: str, cased: str) -> tuple[Any, Any] | None:
    """Both as sets of real numbers, if the gold is one. A wrong kind of answer is None."""
    names: set[sympy.Symbol] = set()
    expected = _region(gold, cased, names)
    if expected is None or len(names) > 1:
        return None
    given = _region(answer, cased, names)
    pieces = expected.args if isinstance(expected, sympy.Union) else [expected]
    apart = sum(len(piece) if isinstance(piece, sympy.FiniteSet) else 1 for piece in pieces)
    written = [len(split(without_set_builder(side), ALTERNATIVES)) for side in (gold, answer)]
    if written[1] > max(apart, written[0]):
        given = None  # The union is still to be taken.
    return expected, given if len(names) < 2 else None


def _region(text: str, cased: str, names: set[sympy.Symbol]) -> Any:
    """The set that intervals or solved inequalities describe, or None. Adds their variables to `names`."""
    pieces = []
    for alternative in split(without_set_builder(text), ALTERNATIVES):
        parts = [_condition(part, cased, names) for part in split(alternative, CONJUNCTIONS)]
        if None in parts:
            return None
        # "x < 1, x > 2" offers two ranges, and "x > 1, x < 2" bounds one.
        common = sympy.Intersection(*parts)
        pieces += parts if common.is_empty else [common]
    return sympy.Union(*pieces)


def _condition(text: str, cased: str, names: set[sympy.Symbol]) -> Any:
    parsed = _parse(without_set_builder(text), cased)
    if isinstance(parsed, sympy.Set):
        return parsed.doit() if is_bracketed(without_set_builder(text)) or "\\" in text else None
    relations = parsed.args if isinstance(parsed, sympy.And) else [parsed]
    ranges = []
    for relation in relations:
        # 2x - 1 > 5 has the right solutions, but it is the question.
        if not isinstance(relation, Relational) or not any(
            name.is_Symbol and bound.is_number for name, bound in (relation.args, relation.args[::-1])
        ):
            return None
        names |= relation.free_symbols
        ranges.append(relation.func(*(side.doit() for side in relation.args), evaluate=False).as_set())
    return sympy.Intersection(*ranges)


def _same_expression(expected: Any, given: Any, tolerance: Fraction) -> bool:
    if expected is None or given is None:
        return False
    values = [side.rhs if isinstance(side, sympy.Eq) and side.lhs.is_Symbol else side for side in (expected, given)]
    both_named = isinstance(expected, sympy.Eq) and isinstance(given, sympy.Eq)
    if not both_named and all(isinstance(value, sympy.Expr) and value.is_number for value in values):
        return _same_number(values[0].doit(), values[1].doit(), sympy.Rational(str(tolerance)))
    # At its default precision, math-verify takes any difference below about 1e-15 for zero.
    return verify(expected, given, numeric_precision=400, timeout_seconds=None)


def _same_number(expected: Any, given: Any, tolerance: Any) -> bool:
    if expected == given:
        return True
    if tolerance and not (expected.is_integer or given.is_integer):
        return bool(abs((expected - given).evalf(50)) <= tolerance)
    return bool((expected - given).equals(0))


@lru_cache(maxsize=1024)
def _parse(latex: str, cased: str) -> Any:
    latex = re.sub(r"(?<![\w.])(\d+\.?\d*)[eE]([-+]?\d+)\b", r"(\1 \\cdot 10^{\2})", latex)
    latex = re.sub(r"(\)|(?<![\w^.])\d+) ?(?=\(\d+\))", r"\1 \\cdot ", latex)  # Or 7(4) is read as a mixed number, 11.
    latex = re.sub(r"(?<![\d.])(\d*)\.(\d*)\\overline\{(\d+)\}", _repeating, latex)
    latex = _SYMBOL.sub(lambda found: _renamed(found, cased.split()), latex)
    found = parse(f"$${latex}$$", [_LATEX], "no_fallback", "first_match", parsing_timeout=None)
    if not found:
        return None
    # math-verify rounds floats to six places, where 1e-9 is 2e-9. It compares rationals exactly.
    return found[0].xreplace({number: sympy.Rational(str(number)) for number in found[0].atoms(sympy.Float)})


def _repeating(decimal: re.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    value = (int(whole + fixed or 0) + Fraction(int(period), 10 ** len(period) - 1)) / 10 ** len(fixed)
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _renamed(found: re.Match[str], cased: list[str]) -> str:
    """A symbol under a name that is safe. math-verify fails on E_1 and m_e, and reads I_0 as i and x' as x."""
    if not found["letter"] or not (found["marks"] or found["letter"] in (*cased, r"\gamma")):
        return found[0]
    marks = re.sub(r"\\(?:text\w*|mathrm|rm)|[\\{} ^]", "", found["marks"].replace(r"\prime", "'"))
    return f" z_{{{int.from_bytes((found['letter'] + marks).encode())}}} "


# The parser's first run is slow, and must not count against a caller.
_same(r"\frac{x}{2} + \sqrt{2}", "(1, 2]")
