"""Sums that a small model can learn on a CPU."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from trl_multiadv.validation import Natural, checked

_OPERATORS = ("+", "-", "*")


@checked
def arithmetic(
    seed: int, *, min_operand: Natural = 0, max_operand: Natural = 99, operands: Natural = 2, operators: object = "+"
) -> Iterator[dict[str, Any]]:
    """Yield rows such as {"prompt": "What is 17+5?", "answer": "22"}."""
    if not (operators and isinstance(operators, Sequence)) or not all(symbol in _OPERATORS for symbol in operators):
        raise ValueError(f"operators must be some of '+-*', not {operators!r}.")
    if min_operand > max_operand or operands < 2:
        raise ValueError("it needs min_operand <= max_operand, and at least 2 operands.")
    rng = random.Random(seed)
    while True:
        first = rng.randint(min_operand, max_operand)
        steps = [(rng.choice(operators), rng.randint(min_operand, max_operand)) for _ in range(operands - 1)]
        expression = str(first) + "".join(f"{symbol}{number}" for symbol, number in steps)
        yield {"prompt": f"What is {expression}?", "answer": str(_evaluate(first, steps))}


def _evaluate(first: int, steps: list[tuple[str, int]]) -> int:
    terms = [first]
    for symbol, number in steps:
        if symbol == "*":
            terms[-1] *= number
        else:
            terms.append(number if symbol == "+" else -number)
    return sum(terms)
