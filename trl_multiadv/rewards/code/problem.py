"""What a dataset's row comes to, whatever its layout."""

import json
from typing import NamedTuple

from .sandbox.job import Kind, Runner


class Case(NamedTuple):
    """One test. The solution may read `stdin`. Only the checker gets `secret`, the JSON of its arguments."""

    kind: Kind
    stdin: str
    secret: str

    @classmethod
    def of(cls, kind: Kind, stdin: str = "", **arguments: object) -> "Case":
        return cls(kind, stdin, json.dumps(arguments, default=str))


class Problem(NamedTuple):
    """A row's tests, and what the row gives the solution.

    Attributes:
        names: What the tests expect the program to define.
        given: Code that runs before the program.
        header: The start of a function, for a program that is only its body.
        usual_imports: Whether `List`, `Counter`, `math` and the like need no import, as on LeetCode.
        runner: Whose rules a program that reads standard input is held to.
    """

    cases: tuple[Case, ...]
    names: frozenset[str] = frozenset()
    given: str = ""
    header: str = ""
    usual_imports: bool = False
    runner: Runner = "plain"
