"""Compare two normalised answers part by part. Only the parts that need algebra are handed to `symbolic`."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction

from .form import in_lowest_terms
from .notation import as_number, as_phrase, as_words, normalise, rounding_error
from .structure import as_ratio, as_time, coordinates_of, is_condition, is_set, named, split, values_of
from .working import Same, as_value, is_in_the_form_asked, is_worked_out

_IN_BASE = re.compile(r"(\d\w*?)_\{?(\d+)\}?")
_HALF_DAY = 12 * 3600


def equal(gold: str, answer: str, question: str, symbolic: Same) -> bool:
    return bool(answer) and _Comparison(question, symbolic).lists(gold, answer)


@dataclass(frozen=True)
class _Comparison:
    question: str
    symbolic: Same

    def lists(self, gold: str, answer: str) -> bool:
        if _squeezed(gold) == _squeezed(answer):
            return True
        if (phrase := as_phrase(gold)) and phrase == as_phrase(answer):
            return True
        (gold_name, gold_value), (name, value) = named(gold), named(answer)
        if any(map(is_set, (gold_value, value))) and (gold_name or name):
            return self.lists(gold_value, value)
        expected, given = values_of(gold), values_of(answer)
        if any(map(is_condition, (*expected, *given))):
            if as_number(gold_value) is not None:
                return False
            gold, answer = gold if is_condition(gold) else gold_value, answer if is_condition(answer) else value
            return self.finished(gold, answer, self.symbolic)
        names = [{named(part)[0] for part in side} - {""} for side in (expected, given)]
        if len(expected) == 1 < len(given) and (point := coordinates_of(gold_value)):
            # "x = 1, y = 2" and "1, 2" give the point (1, 2), but the set of 1 and 2 does not.
            is_point = len(point) > 2 or gold_value[0] + gold_value[-1] == "()"
            is_set_of_roots = is_set(answer) or len(names[1]) == 1
            return (
                is_point
                and not is_set_of_roots
                and self.in_order(point, sorted(given, key=lambda part: named(part)[0]))
            )
        if len(names[0]) == len(expected) > 1 and len(names[1]) < 2:  # Unnamed values must keep the gold's order.
            return self.in_order(expected, coordinates_of(value) or given)
        return self.in_any_order(expected, given)

    def in_order(self, expected: list[str], given: list[str]) -> bool:
        return len(expected) == len(given) and all(map(self.equations, expected, given))

    def in_any_order(self, expected: list[str], given: list[str]) -> bool:
        if len(expected) != len(given):  # A double root may be given once.
            expected, given = (list({_squeezed(part): part for part in side}.values()) for side in (expected, given))
        unused = list(given)
        if len(expected) != len(unused):
            return False
        for part in expected:
            # Those written alike come first, which spares most lists any algebra.
            unused.sort(key=lambda other: _squeezed(other) != _squeezed(part))
            match = next((other for other in unused if self.equations(part, other)), None)
            if match is None:
                return False
            unused.remove(match)
        return True

    def equations(self, gold: str, answer: str) -> bool:
        if _squeezed(gold) == _squeezed(answer):
            return True
        (gold_name, expected), (name, given) = named(gold), named(answer)
        if "=" not in expected and "=" not in given:
            if not (gold_name and name) or gold_name.lower() == name.lower():
                return self.values(expected, given)
        elif "=" not in expected:
            working, _, result = answer.rpartition("=")
            first = working.partition("=")[0]
            if not gold_name or re.sub("[ {}]", "", first) == gold_name or not re.search(r"(?<![\\a-z])[a-z]", first):
                # The result follows the working, unless the whole is the equation that was to be solved.
                is_given = re.search("[a-z]", first) and _squeezed(answer) in _squeezed(self.question)
                return not is_given and self.values(expected, normalise(result))
        elif "=" not in answer:
            # One side does not give an equation such as x + y = 0, unless the question asks for the other side.
            left, _, result = gold.rpartition("=")
            left = _squeezed(left.partition("=")[0])
            is_name = len(split(left, "[-+]")) == 1 and not re.search(r"^-?\d|[A-Za-z)]\^\{?\d", left)
            is_asked = re.search(re.escape(left) + r"(?![-+=^]|=\d)", _squeezed(self.question.replace("=?", "?")))
            return bool(is_name or is_asked) and self.values(normalise(result), answer)
        if as_number(expected) is not None:
            return False  # x = 3 is not given by 2x + 1 = 7, though math-verify would solve that.
        return self.finished(gold, answer, self.symbolic)

    def finished(self, gold: str, answer: str, same: Same) -> bool:
        """Whether the two are the `same`, and the answer is worked out as far as the gold is."""
        return (
            is_worked_out(gold, answer)
            and same(gold, answer)
            and is_in_the_form_asked(gold, answer, self.question, same)
        )

    def values(self, gold: str, answer: str) -> bool:
        if _squeezed(gold) == _squeezed(answer):
            return True
        expected, given = coordinates_of(gold), coordinates_of(answer)
        if expected or given:
            if not (expected and given):  # A vector may be a column, and the whole line an interval.
                may_be_alike = re.search(r"\\(?:begin|mathbb|langle)", gold + answer)
                return bool(may_be_alike) and self.finished(gold, answer, self.symbolic)
            # Only a pair can be an interval, whose brackets matter.
            alike = len(expected) > 2 or (gold[0], gold[-1]) == (answer[0], answer[-1])
            return alike and self.in_order(expected, given)
        if as_phrase(gold):
            return as_phrase(gold) == as_phrase(answer)
        # math-verify reads a word as a product of letters, so "east" would equal "seat". Two letters may be a product.
        if (word := as_words(gold)) and (word == as_words(answer) or (as_words(answer) and len(word) > 2)):
            return word == as_words(answer)
        if word in ("yes", "no"):
            return False
        # It also drops a base, which would make 52_8 equal to 52_9.
        in_base, other = _IN_BASE.fullmatch(gold), _IN_BASE.fullmatch(answer)
        if in_base or other:
            return bool(in_base and (other.groups() == in_base.groups() if other else answer == in_base[1]))
        if as_time(gold) or as_time(answer):
            return _same_time(gold, answer) or (_may_be_ratios(gold, answer) and self.ratios(gold, answer))
        if as_ratio(gold) or as_ratio(answer):
            return self.ratios(gold, answer)
        return self.finished(gold, as_value(answer, self.question), self.shares)

    def shares(self, gold: str, answer: str) -> bool:
        if gold.endswith("%") == answer.endswith("%"):
            return self.scalars(gold.removesuffix("%").strip(), answer.removesuffix("%").strip())
        # A question may ask for a percentage or for a share, so 25% is both 25 and 0.25.
        shares = [_hundredth(side[:-1]) if side.endswith("%") else side for side in (gold, answer)]
        return self.scalars(gold.removesuffix("%"), answer.removesuffix("%")) or self.scalars(*shares)

    def scalars(self, gold: str, answer: str) -> bool:
        if gold == answer:
            return True
        if "%" in answer and "%" not in gold:
            return False
        expected, given = as_number(gold), as_number(answer)
        if expected is None or given is None:
            return self.symbolic(gold, answer)
        tolerance = max(rounding_error(gold), rounding_error(answer))
        return expected == given or (
            1 not in (expected.denominator, given.denominator) and abs(expected - given) <= tolerance
        )

    def ratios(self, gold: str, answer: str) -> bool:
        """6:8 is 3:4 and 3/4."""
        expected, given = _terms(gold), _terms(answer)
        if not is_worked_out(gold, answer) and not as_ratio(answer):
            return False
        if not expected or not given:
            return not (expected and ":" in answer) and self.symbolic(gold, answer)
        if len(expected) != len(given) or not (expected[-1] and given[-1]):
            return False
        if given != expected and (not as_ratio(gold) or in_lowest_terms(expected) > in_lowest_terms(given)):
            return False  # A division that is left undone, or a ratio that is still to be reduced.
        return [term / expected[-1] for term in expected] == [term / given[-1] for term in given]


def _squeezed(text: str) -> str:
    """Without the spaces and braces that mean nothing."""
    text = re.sub(r"(?<=[_^]) ?\{ ?(\w) ?\}(?!\d)", r"\1", text)
    return re.sub(r"(?<!\d) | (?![\d.])", "", text)


def _terms(text: str) -> list[Fraction]:
    number = as_number(text)
    return as_ratio(text) if number is None else list(map(Fraction, number.as_integer_ratio()))


def _hundredth(value: str) -> str:
    number = as_number(value)
    return rf"\frac{{{value}}}{{100}}" if number is None else str(number * Fraction(1, 100))


def _same_time(gold: str, answer: str) -> bool:
    """4:30 pm is 16:30, and 4:30 with no half of the day; 4 pm is also 4."""
    expected, given = (as_time(side) or as_time(f"{side}:00") for side in (gold, answer))
    if not expected or not given or not (expected[1] or given[1] or (as_time(gold) and as_time(answer))):
        return False
    if expected[0] == given[0] and not (expected[1] and given[1]):
        return True
    first, second = (time % _HALF_DAY + _HALF_DAY * (half == "p") if half else time for time, half in (expected, given))
    return first == second


def _may_be_ratios(gold: str, answer: str) -> bool:
    """Whether what looks like a time is a ratio: 5:12 against 5/12, or 10:15 against 2:3, but never 4:30 and 2:15."""
    if (as_time(gold) and as_time(answer)) or "m" in gold[-1:] + answer[-1:] or re.search(r": ?0", gold + " " + answer):
        return False
    terms = as_ratio(gold if as_time(gold) else answer)
    return math.gcd(*map(int, terms)) == 1 or (bool(as_ratio(gold)) and not as_time(gold))
