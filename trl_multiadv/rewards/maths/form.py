"""Read how an expression is written, and what is left to do in it. math-verify's parser computes as it reads."""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from .notation import GREEK, MIXED, TEXT, improper
from .structure import ALTERNATIVES, CONJUNCTIONS

_TOKEN = re.compile(
    r"(?:(?P<mantissa>\d*\.?\d+) ?(?:\\times|\\cdot|\*) ?)?10 ?\^ ?\{ ?(?P<exponent>[-+]?\d{1,3}) ?\}"
    r"|(?P<decimal>\d*\.\d*(?=\\overline)|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3}\b)?)(?:\\overline\{\d+\})?"
    rf"|(?:{TEXT}|\\math\w+|\\begin|\\end)\{{[^{{}}]*\}}|\\[A-Za-z]+|\\.|\S"
)
_SYMBOL = re.compile(rf"[^\W\d_]|\\(?i:{GREEK}|pi|hbar|ell|infty|emptyset|circ|[lc]?dots|text.*|math.*|mbox.*)")
_VARIABLE = re.compile(r"<(?!(?:e|i|\\pi|\\circ)>)")
_SEPARATOR = re.compile(r"[,:&=<>|]|\\(?:\\|le|ge|ne|in|mid|vert|setminus|backslash|approx)")
_OPENING = re.compile(r"[(\[{]|\\(?:\{|langle|lfloor|lceil|lvert|begin.*)")
_CLOSING = re.compile(r"[)\]}]|\\(?:\}|rangle|rfloor|rceil|rvert|end.*)|")
_SIGNS = ("+", "-", r"\pm", r"\mp")
_TIMES = ("*", r"\cdot", r"\times", r"\ast")
_OVER = ("/", r"\over", r"\div")
_LONGEST_REPEATED = 40  # (x + 1)^2 is read as (x + 1)(x + 1). Without a limit, nested powers would fill the memory.
# These cannot be carried out on a variable. Those of one family stand for each other.
_FAMILIES = {
    "trigonometry": r"\\(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?",
    "logarithm": r"\\(?:log|ln|lg)",
    "counting": r"!|\\[dt]?binom",
    "rounding": r"\\lfloor|\\lceil",
    "size": r"\\lvert",
}


class Form(NamedTuple):
    shape: str  # The same for two expressions that differ only in order, signs, and the notation of their numbers.
    undone: Counter[str]  # How many operations of each kind are still to be carried out.
    variables: frozenset[str] = frozenset()
    is_number: bool = False


class _Factor(NamedTuple):
    base: str
    power: str = ""
    below: bool = False  # It divides.
    terms: tuple["_Term", ...] = ()  # Those of a sum in brackets.
    number: Fraction | None = None


class _Term(NamedTuple):
    factors: tuple[_Factor, ...]
    negative: bool = False


_Sum = tuple[_Term, ...]


@lru_cache(maxsize=1024)
def form_of(text: str) -> Form:
    text = re.sub(r"\|([^|]+)\|", r"\\lvert \1\\rvert ", MIXED.sub(improper, text.removesuffix("%")))
    text = re.sub(rf"{ALTERNATIVES}|{CONJUNCTIONS}", ",", re.sub(r"(?<=\\begin\{array\}) ?\{[^{}]*\}", "", text))
    reader = _Reader(re.sub(r"\\operatorname ?\{(\w+)\}", r"\\\1 ", text))
    parts = []
    try:
        while reader.tokens:
            parts += reader.parts()
        shapes = sorted(_text(tuple(map(_outline, part))).replace("-", "") for part in parts)
    except (RecursionError, ValueError):  # Python's limits on depth, and on the digits of a number.
        return Form(text, Counter(["too much to read"]))
    variables = frozenset(re.findall(f"{_VARIABLE.pattern}[^<>]+>", "".join(map(_text, parts))))
    is_number = len(parts) == 1 and len(parts[0]) == 1 and not _letters(parts[0][0])
    return Form(",".join(shapes), Counter(kind for kind, _ in reader.undone), variables, is_number)


class _Reader:
    """Reads any text, well formed or not. A command that it does not know is an operation left undone."""

    def __init__(self, text: str) -> None:
        self.tokens = list(_TOKEN.finditer(text))[::-1]
        self.undone: set[tuple[str, object]] = set()  # Each kind of operation, with what it applies to.
        if re.search(r"\{ ?(?:d|\\partial|\\(?:mathrm|text)\{d\})(?:\^\{\d\})? ?\} ?\{|\bd ?/ ?d[a-z]|[)\]]'", text):
            self.undone.add(("derivative", None))

    @property
    def next(self) -> str:
        return self.tokens[-1][0] if self.tokens else ""

    def take(self, *wanted: str) -> str:
        return self.tokens.pop()[0] if self.next in wanted and self.tokens else ""

    def parts(self) -> list[_Sum]:
        """The members of a list or the sides of a relation, up to and with the bracket that closes them."""
        parts = [self.sum()]
        while not _CLOSING.fullmatch(self.take(self.next)):
            parts.append(self.sum())
        return parts

    def sum(self) -> _Sum:
        terms: list[_Term] = []
        while not self.at_end():
            sign = self.take(*_SIGNS)
            term = self.product()
            terms.append(term._replace(negative=term.negative != (sign == "-")))
        alike = Counter(_text((_Term(_letters(term)),)) for term in _spread(tuple(terms)))
        self.undone |= {("sum", (key, _text(tuple(terms)))) for key, count in alike.items() if count > 1}
        return tuple(terms)

    def at_end(self) -> bool:
        return bool(_CLOSING.fullmatch(self.next) or _SEPARATOR.fullmatch(self.next))

    def product(self) -> _Term:
        factors: list[_Factor] = []
        negative = False
        while not self.at_end() and self.next not in _SIGNS:
            operator = self.take(*_TIMES, *_OVER)
            minus = self.take(*_SIGNS) == "-"
            term = _as_term(self.power())
            factors += _inverted(term) if operator in _OVER else term.factors
            negative ^= minus != term.negative
            if operator == r"\div":
                self.undone.add(("quotient", term))
        self.undone |= _left_in(factors)
        return _Term(tuple(factors), negative)

    def power(self) -> _Sum:
        base = self.atom()
        while mark := self.take("^", "!", "_", "'"):
            if mark == "!":
                base = self.function(mark, base)
            elif mark != "^":  # A subscript or a prime is part of a name.
                base = _one(f"<{_text(base)}{_text(self.atom()) if mark == '_' else mark}>")
            elif not (self.take(r"\circ") or _text(exponent := self.atom()) == _text(_one(r"<\circ>"))):
                base = self.raised(base, exponent)
        return base

    def raised(self, base: _Sum, exponent: _Sum) -> _Sum:
        term = _as_term(base)
        name, power = _text((term,)), _text(exponent)
        has_root_of_number = "/" in power and _letters(term) != term.factors
        if has_root_of_number or not (_VARIABLE.search(name + power) or re.search(r"<e>|\\", name)):
            self.undone.add(("root" if "/" in power else "power", (name, power)))
        if len(base) > 1 and power.startswith("-"):
            self.undone.add(("division by a sum", None))
        if len(base) > 1 and re.fullmatch("[2-9]", power) and len(name) <= _LONGEST_REPEATED:
            return (_Term(term.factors * int(power)),)
        return (_Term((_Factor(name, power),)),)

    def atom(self) -> _Sum:
        if self.at_end():
            return ()
        found = self.tokens.pop()
        token = found[0]
        if found["decimal"] or found["exponent"]:
            digits = found["decimal"] or f"{found['mantissa'] or 1}e{found['exponent']}"
            return (_Term((_Factor(token, number=Fraction("0" + digits)),)),)
        if _OPENING.fullmatch(token):
            return self.bracketed(token)
        if token in (r"\frac", r"\cfrac"):
            top, bottom = _as_term(self.atom()), _as_term(self.atom())
            return (_Term(top.factors + _inverted(bottom), top.negative != bottom.negative),)
        if token == r"\sqrt":
            index = _text(self.atom()) if self.next == "[" else "2"
            return self.raised(self.atom(), _one(f"√/{index}"))
        if token == r"\exp":
            return self.raised(_one("<e>"), self.atom())
        if _SYMBOL.fullmatch(token):
            return _one(f"<{token}>")
        if re.fullmatch(r"\\(?:vec|hat|bar|overline|dot|ddot|tilde|angle|triangle)", token):
            return _one(f"<{token}{_text(self.atom())}>")
        marks = ""
        while mark := self.take("_", "^"):
            marks += mark + _text(self.atom())
        if token.endswith("binom"):
            return self.function(token, self.atom() + self.atom())
        return self.function(token, self.atom() if _OPENING.fullmatch(self.next) else self.bare_argument(), marks)

    def bare_argument(self) -> _Sum:
        r"""The `2x` of `\sin 2x`."""
        factors = _as_term(self.power()).factors
        while _SYMBOL.fullmatch(self.next):
            factors += _as_term(self.power()).factors
        return (_Term(factors),)

    def bracketed(self, opening: str) -> _Sum:
        parts = self.parts()
        inside = parts[0] if len(parts) == 1 else _one(f"[{','.join(map(_text, parts))}]")
        if opening in (r"\lfloor", r"\lceil", r"\lvert", r"\begin{vmatrix}"):
            return self.function(opening, inside)
        return inside if len(parts) == 1 else (_Term((_Factor(_text(inside)),)),)

    def function(self, name: str, argument: _Sum, marks: str = "") -> _Sum:
        family = next((family for family, names in _FAMILIES.items() if re.fullmatch(names, name)), None)
        if not family or not _VARIABLE.search(marks + _text(argument)):
            self.undone.add((family or name, None))
        return _one(f"{name}{marks}({_text(argument)})")


def _left_in(factors: list[_Factor]) -> set[tuple[str, object]]:
    """What can still be multiplied or cancelled in a product."""
    others = [factor for factor in factors if factor.number is None]
    above, below = ([f.number for f in factors if f.number is not None and f.below == side] for side in (False, True))
    if others:  # The 1 of a half or of 1/x is no factor.
        above = [number for number in above if number != 1]
    undone: set[tuple[str, object]] = set()
    if len(above) > 1 or len(below) > 1:
        undone.add(("product", (*above, *below)))
    elif above and below and (below == [1] or not in_lowest_terms([*above, *below])):
        undone.add(("quotient", (*above, *below)))
    bases = Counter(factor.base for factor in others if not factor.terms)
    undone |= {("product", base) for base, count in bases.items() if count > 1}
    sums = [factor for factor in others if factor.terms]
    if len([factor for factor in sums if not _VARIABLE.search(factor.base)]) > 1:
        undone.add(("product", tuple(sums)))
    if any(factor.below and factor.base.startswith("(") for factor in others):
        undone.add(("division by a sum", None))
    if len([factor for factor in others if factor.base.startswith("[")]) > 1:
        undone.add(("product", "matrices"))
    return undone


def in_lowest_terms(terms: list[Fraction]) -> bool:
    return all(term.denominator == 1 for term in terms) and math.gcd(*map(int, terms)) == 1


def _one(name: str) -> _Sum:
    return (_Term((_Factor(name),)),)


def _as_term(terms: _Sum) -> _Term:
    return terms[0] if len(terms) == 1 else _Term((_Factor(f"({_text(terms)})", terms=terms),))


def _inverted(term: _Term) -> tuple[_Factor, ...]:
    return tuple(factor._replace(below=not factor.below) for factor in term.factors)


def _letters(term: _Term) -> tuple[_Factor, ...]:
    """The factors other than plain numbers."""
    return tuple(factor for factor in term.factors if factor.number is None)


def _outline(term: _Term) -> _Term:
    """A denominator that holds a sum is as finished factored as expanded, so only its presence counts."""
    if not any(factor.below and factor.terms for factor in term.factors):
        return term
    return _Term((*(factor for factor in term.factors if not factor.below), _Factor("sum", below=True)))


def _spread(terms: _Sum) -> list[_Term]:
    """The terms, with those of `2(x + 1)` among them. All matrices and vectors count as alike."""
    spread = []
    for term in terms:
        match _letters(term):
            case [factor] if factor.terms and not factor.below and len(terms) > 1:
                spread += _spread(factor.terms)
            case [factor] if factor.base.startswith("["):
                spread += _one("[]")
            case _:
                spread.append(term)
    return spread


def _text(terms: _Sum) -> str:
    """One spelling for every order of the terms and their factors. Symbols stand in angle brackets."""

    def in_order(texts: list[str], join: str) -> str:
        return join.join(sorted(texts, key=lambda text: text.replace("-", "")))

    def spelt(term: _Term) -> str:
        number = math.prod(
            f.number ** (-1 if f.below and f.number else 1) for f in term.factors if f.number is not None
        )
        names = ["÷" * f.below + f.base + (f"^({f.power})" if f.power else "") for f in _letters(term)]
        return "-" * term.negative + in_order(names + [str(number)] * (number != 1 or not names), "·")

    return in_order(list(map(spelt, terms)), "+")
