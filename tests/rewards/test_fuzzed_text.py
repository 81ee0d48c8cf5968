"""No completion makes json_schema, citations or checklist raise, or keeps it from ending."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from trl_multiadv.rewards import checklist, citations, json_schema

PIECES = [
    *'[]{}"“”`,;:.!?^()\\\n\r \0\ud83d\u0301',
    *["```", "```json\n", "<think>", "</think>", "</answer>", "[1]", '"the tide"', "1e999", "NaN", "9" * 50, "yes"],
]
TEXTS = st.lists(st.tuples(st.sampled_from(PIECES) | st.text(max_size=3), st.sampled_from([1, 1, 1, 2, 1500]))).map(
    lambda runs: "".join(piece * times for piece, times in runs)
)
VALUES = st.recursive(
    st.sampled_from([None, 0, 1, 1.0, 0.5, "", "1", "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
)
SCHEMA = {"items": {"$ref": "#"}, "uniqueItems": True, "multipleOf": 0.5, "pattern": "^a*$"}
SOURCES = [["The tide is high.", "Café"]]
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)


@SEEDED
@given(TEXTS)
def test_any_text_gets_a_score_in_range(text):
    assert json_schema(SCHEMA)(completions=[text]) in ([0], [1])
    assert 0 <= citations()(completions=[text], sources=SOURCES)[0] <= 1
    assert checklist(lambda *question: True, requirements=["a"])(completions=[text]) in ([0], [1])


@pytest.mark.filterwarnings("ignore:The checklist judge failed")
@SEEDED
@given(TEXTS)
def test_any_reply_of_a_judge_is_a_verdict_or_none(reply):
    assert checklist(lambda *question: reply, requirements=["a"], retries=0)(completions=["a"]) in ([0], [1], [None])


@SEEDED
@given(VALUES)
def test_json_gets_the_verdict_of_jsonschema(value):
    assert json_schema(SCHEMA)(completions=[json.dumps(value)]) == [Draft202012Validator(SCHEMA).is_valid(value)]


def test_floods_of_citations_and_accents_are_scored():
    claims = "".join(f'"q{number}" [s{number}] ' for number in range(20_000))
    accents = '"a' + "\u0301" * 100_000 + "\u0316" * 100_000 + '" [1]'
    assert citations()(completions=['"' * 300_000 + "so [1]"], sources=SOURCES) == [0.5]
    assert citations()(completions=[claims + "[1]", accents], sources=SOURCES * 2) == [1 / 40_001, 0.5]
