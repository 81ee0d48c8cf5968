"""Find the program in a completion."""

import re

from ..text import after_thinking, fenced_blocks
from .problem import Problem

_DEFINITION = re.compile(r"^(?:def|class) ++(\w++)", re.MULTILINE)


def program_of(text: str, problem: Problem) -> str:
    """The last Python block. Where tests call functions, a later block that only uses or tests them is passed over."""
    answer = after_thinking(text)
    blocks = fenced_blocks(answer)
    programs = [body for language, body in blocks if language in ("python", "python3", "py")]
    programs = programs or [body for language, body in blocks if not language]
    if not programs:
        # A base model simply goes on with the function that the prompt began.
        return answer if problem.header and answer.lstrip("\r\n").startswith(("  ", "\t")) else ""
    if any(case.kind != "output" for case in problem.cases):
        defining = [body for body in programs if _DEFINITION.search(body)]
        wanted = [body for body in defining if problem.names.intersection(_DEFINITION.findall(body))]
        programs = wanted or defining or programs
    return programs[-1]
