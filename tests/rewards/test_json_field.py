import datetime
import json
import pickle
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trl_multiadv import rewards
from trl_multiadv.data.loading import DataArguments, load_splits
from trl_multiadv.recipe.build.rewards import build_rewards
from trl_multiadv.rewards.base import as_function


def score(completion, answer, field="x"):
    return rewards.json_field(field)(completions=[completion], answer=[answer])[0]


@pytest.mark.parametrize(
    ("written", "answers"),
    [
        ("true", [True, "True", "TRUE", " true ", "yes", np.True_]),
        ("false", [False, "False", "No"]),
        ('"True"', [True, "true"]),
        ("3", [3, 3.0, "3", "3.00", "+3", "3e0", np.int64(3), Decimal("3.0")]),
        ('"3"', [3, 3.0, "3"]),
        ("0", [0, "0", "-0.0"]),
        ("0.1", [0.1, "0.10", ".1"]),
        ("1200", ["1,200"]),
        ("null", ["null", "NULL"]),
        ('" Feature  request"', ["feature request"]),
        ('"cafe\\u0301"', ["CAFÉ"]),
        ('"2024-03-01"', [datetime.date(2024, 3, 1)]),
        ('"a } or {"', ["a } or {"]),
        ('[1, "B"]', [["1", "b"], '[1, "b"]']),
        ("[]", [[], "[]"]),
        ('{"a": true}', [{"a": "True", "padding": None}, '{"a": true}']),
        ('"bug"', [{"x": "bug", "y": 1}, '{"x": "Bug"}']),
    ],
)
def test_values_that_a_person_calls_equal(written, answers):
    assert [score(f'{{"x": {written}}}', answer) for answer in answers] == [1] * len(answers)


@pytest.mark.parametrize(
    ("written", "answers"),
    [
        ("true", [1, "1", False, "False", "bug"]),
        ("0", [False, "false", "null", []]),
        ("null", [False, 0, "none", []]),
        ('""', [False, 0, "bug"]),
        ("7", ["007", "7 or 8", 7.5, -7]),
        ("15", ["1,5", "1_5"]),
        ('"1.1"', ["1.10"]),
        ("9007199254740993", [9007199254740992, "9007199254740992"]),
        ('"bug or billing"', ["bug"]),
        ('["bug", "billing"]', ["bug", ["bug"], ["billing", "bug"]]),
        ("[1, [true]]", [[True, [1]]]),
        ('{"a": 1, "b": 2}', [{"a": 1}, 1]),
        ("NaN", ["NaN"]),
    ],
)
def test_values_that_differ(written, answers):
    assert [score(f'{{"x": {written}}}', answer) for answer in answers] == [0] * len(answers)


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ('Here it is [1]:\n```json\n{"x": "bug"}\n```\nDone.', 1),
        ('<think>{"x": "billing"}?</think><answer>{"x": "bug"}</answer>', 1),
        ([{"role": "assistant", "content": '{"y": {"x": 2}, "x": "bug"}'}], 1),
        ('{"x": "billing", "x": "bug"}', 0),
        ('{"x": "bug", "\\u0078": "billing"}', 0),
        ('{"x": "bug", "X ": "billing"}', 0),
        ('{"x": "billing"} {"x": "bug"}', 0),
        ('```json\n{"x": "billing"}\n```\n```json\n{"x": "bug"}\n```', 0),
        ('{"x": "bug"} or {"x": "bil', 0),
        ('{"x": "bug"}, "x": "billing"}', 0),
        ('["billing", {"x": "bug"}]', 0),
        ('{broken: {"x": "bug"}}', 0),
        ('{"y": {"x": "bug"}}', 0),
        ('{"x": "bug"', 0),
        ('<think>{"x": "bug"}</think>', 0),
        ("bug", 0),
        ("", 0),
    ],
)
def test_only_one_plain_answer_is_paid(completion, expected):
    assert score(completion, "bug") == expected


def test_a_dotted_path_reaches_into_objects_and_lists():
    completion = '{"a": {"b": [4, {"c": 5}]}, "d.e": 6}'
    paths = {"a.b.0": 4, "a.b.1.c": 5, "d.e": 6, "a.b.2": 4, "a.b.c": 5, "a.b.0.c": 4}
    assert [score(completion, answer, path) for path, answer in paths.items()] == [1, 1, 1, 0, 0, 0]


def test_an_empty_answer_does_not_apply():
    assert [score('{"x": null}', answer) for answer in (None, " ", float("nan"), {"x": None})] == [None] * 4


# Work that grew with the square of these lengths would take hours.
@pytest.mark.parametrize("piece", ["[", '{"x":', "9", ",999", " ", "\ud800", "\u0301\u0323", "e9", "\\"])
def test_a_megabyte_of_one_piece_gets_zero(piece):
    text = piece * (2**20 // len(piece))
    for frame in ("@", '{"x": @}', '{"x": "1@2"}', '{"x": 1e@}', '{"x": "1e@"}', '{"x": "@"}'):
        assert [score(frame.replace("@", text), answer) for answer in (7, "bug", [7])] == [0, 0, 0]


values = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text("abÉß1. ", min_size=1),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=5,
).filter(lambda value: str(value).strip())


@settings(derandomize=True, deadline=None, database=None)
@given(values, values)
def test_any_value_equals_itself_and_no_hedge_is_paid(value, other):
    right, wrong = json.dumps({"x": value}), json.dumps({"x": other})
    assert score(right, value) == 1
    hedges = [right + wrong, wrong + right, f"{right[:-1]}, {wrong[1:]}", json.dumps({"x": [value, other]})]
    assert [score(hedge, value) for hedge in hedges] == [0] * 4


def test_a_recipe_entry_reads_a_csv_column_and_can_be_pickled(tmp_path):
    (tmp_path / "tickets.csv").write_text("prompt,Urgent\nIt is down,True\nA typo,FALSE\n")
    [entry] = build_rewards([{"use": "json_field", "field": "urgent", "answer_column": "urgent"}])
    rows, _ = load_splits(DataArguments("tickets.csv"), required_columns={"urgent": entry.name}, base=tmp_path)
    reward = pickle.loads(pickle.dumps(as_function(entry)))
    assert reward(completions=['{"urgent": true}'] * 2, urgent=list(rows["urgent"])) == [1, 0]
