"""Small list-processing problems with tests, for training on code without the hub."""

import random
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from trl_multiadv.validation import Count, checked

# Each phrase of a problem, with the Python expression that does it. {k} is a small random number.
_STEPS = {
    "keep the numbers greater than {k}": "[x for x in numbers if x > {k}]",
    "remove the multiples of {k}": "[x for x in numbers if x % {k}]",
    "keep the even numbers": "[x for x in numbers if x % 2 == 0]",
    "add {k} to each number": "[x + {k} for x in numbers]",
    "multiply each number by {k}": "[x * {k} for x in numbers]",
    "replace each number by its absolute value": "[abs(x) for x in numbers]",
    "square each number": "[x * x for x in numbers]",
    "keep only the first occurrence of each number": "list(dict.fromkeys(numbers))",
    "sort the numbers from largest to smallest": "sorted(numbers, reverse=True)",
    "keep at most the first {k} numbers": "numbers[:{k}]",
    "replace each number by the running total up to it": "[sum(numbers[: i + 1]) for i in range(len(numbers))]",
}
_RESULTS = {
    "the list": "numbers",
    "the sum of the numbers": "sum(numbers)",
    "the largest number, or 0 if there is none": "max(numbers, default=0)",
    "how many of the numbers are positive": "sum(x > 0 for x in numbers)",
}
_TESTS = 6


@checked
def code(seed: int, *, steps: Annotated[Count, Field(le=len(_STEPS))] = 2) -> Iterator[dict[str, Any]]:
    """Yield `prompt`, `tests` (assert statements), and in `answer` a solution."""
    rng = random.Random(seed)
    while True:
        chosen = [(phrase, rng.randint(2, 9)) for phrase in rng.sample(list(_STEPS), steps)]
        result = rng.choice(list(_RESULTS))
        body = [f"numbers = {_STEPS[phrase].format(k=k)}" for phrase, k in chosen] + [f"return {_RESULTS[result]}"]
        solution = "\n    ".join(["def solve(numbers):", *body])
        namespace: dict[str, Any] = {}
        exec(solution, namespace)  # Made of the expressions above and nothing else.
        inputs = [[rng.randint(-9, 20) for _ in range(length)] for length in (0, *rng.sample(range(3, 13), _TESTS - 1))]
        outputs = [namespace["solve"](numbers) for numbers in inputs]
        if len(set(map(repr, outputs))) < 3:  # A constant would pass too many of these tests.
            continue
        actions = ", then ".join(phrase.format(k=k) for phrase, k in chosen)
        yield {
            "prompt": f"Write a Python function solve(numbers) that takes a list of integers. It must {actions}, and "
            f"return {result}. Put the code in a ```python block.",
            "answer": solution,
            "tests": [f"assert solve({given}) == {output}" for given, output in zip(inputs, outputs, strict=True)],
        }
