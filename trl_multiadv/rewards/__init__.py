"""Verifiers and combinators. Each factory returns a reward with TRL's signature, which also works in stock TRL."""

from .checklist import checklist
from .citations import citations
from .code import code_bug_free, code_tests
from .conversation import conversation
from .json_field import json_field
from .json_schema import json_schema
from .judge import judge
from .length_budget import length_budget
from .maths import math_accuracy
from .only_if import only_if
from .pattern import regex_format
from .per_turn import per_turn
from .puzzles import puzzle_accuracy
from .reward_model import reward_model
from .split_scores import split_scores
from .stored import stored
from .text_match import text_match
from .token_count import token_count
from .tool_calls import tool_call_accuracy, tool_call_format

__all__ = [
    "checklist",
    "citations",
    "code_bug_free",
    "code_tests",
    "conversation",
    "json_field",
    "json_schema",
    "judge",
    "length_budget",
    "math_accuracy",
    "only_if",
    "per_turn",
    "puzzle_accuracy",
    "regex_format",
    "reward_model",
    "split_scores",
    "stored",
    "text_match",
    "token_count",
    "tool_call_accuracy",
    "tool_call_format",
]
