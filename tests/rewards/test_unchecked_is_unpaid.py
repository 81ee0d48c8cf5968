"""With default options, no reward pays for what it did not check, or refuses a right answer for its form."""

import json

import pytest
import torch

from trl_multiadv import rewards
from trl_multiadv.rewards.base import specs_of
from trl_multiadv.rewards.scorer import Scorer
from trl_multiadv.rewards.spec import with_settings
from trl_multiadv.targets.unknown import worst_of_group


@pytest.mark.parametrize(
    ("gold", "completion", "expected"),
    [
        ("1/3", r"\boxed{\frac{12}{36}}", 1),
        ("-0.5", "It is -2/4.", 1),
        ("1/3", r"\boxed{\frac{12}{35}}", 0),
        ("12", r"\boxed{\frac{144}{12}}", 0),
        ("250 BC", "The answer is 250 AD.", 0),
        ("250 BC", r"\boxed{250 \text{ B.C.E.}}", 1),
        ("5 km", r"\boxed{5 \text{ kg}}", 0),
        ("5 km", r"$\boxed{5}$ kilometres", 1),
        ("5 km", "5", 1),
        ("4", "3 oder 4", 0),
        ("4", r"\boxed{3 \text{ или } 4}", 0),
        ("14", r"\boxed{14 \text{ días}}", 1),
        ("90", r"\boxed{90 \text{ рублей}}", 1),
        ("90", r"\boxed{90 \text{ тысяч}}", 0),
        (["A", "C"], r"\boxed{AC}", 1),
        (["A", "C"], "The answer is C and A.", 1),
        ("BD", r"\boxed{B, D}", 1),
        ("BD", r"\boxed{B, C, D}", 0),
        ("ABC", r"\boxed{C, B, A}", 0),
        ("Mt. Brannock", "The answer is Mt. Brannock.", 1),
        ("Voss", "<answer>Neither Lund nor J. Voss</answer>", 0),
    ],
)
def test_math(gold, completion, expected):
    assert rewards.math_accuracy()(completions=[completion], answer=[gold]) == [expected]


def test_a_fraction_that_the_question_states_is_no_answer():
    prompts = [r"Reduce $\dfrac{12}{36}$.", "What is 12 divided by 36?", "What share of 36 is 12?"]
    assert rewards.math_accuracy()(prompts, ["12/36"] * 3, answer=["1/3"] * 3) == [0, 0, 1]


def test_a_citation_needs_a_claim_and_a_closing_tag_hides_no_false_one():
    completions = ["[1]", "1. [1].", "It rains [1].", "It snows [7]. </think> It rains [1]."]
    assert rewards.citations()(completions=completions, sources=[["Rain."]] * 4) == [0, 0, 1, 0.5]


@pytest.mark.parametrize(
    ("kind", "right"),
    [("date", "2024-02-29"), ("date-time", "2024-02-29T10:00:00Z"), ("uri", "https://example.org"), ("email", "a@b.c")],
)
def test_a_schemas_format_is_checked(kind, right):
    reward = rewards.json_schema({"type": "string", "format": kind})
    assert reward(completions=[json.dumps(right), '"banana"']) == [1, 0]


def test_guessing_calls_loses():
    def calls(*cities):
        return "".join(f'<tool_call>{{"name": "f", "parameters": {{"city": "{c}"}}}}</tool_call>' for c in cities)

    completions = [calls(*"abcd" * 5), calls("b"), calls("b"), "<response>Hi</response>"]
    many, one, undue, none = rewards.tool_call_accuracy()(
        completions=completions, reference=[calls("a")] * 2 + completions[3:] * 2
    )
    assert many < one and undue < none


def scored(reward, completions, **settings):
    specs = with_settings(specs_of([reward], ["x"]), settings)
    return Scorer(specs).score({"prompts": ["q"] * len(completions), "completions": completions})[0].values


@pytest.mark.parametrize(("sign", "weight", "expected"), [(1, 1, [0, 2, 3]), (-1, 1, [-3, -2, -3]), (1, -1, [3, 2, 3])])
def test_failing_a_gate_is_never_the_better_score(sign, weight, expected):
    def size(completions, **_):
        return [sign * len(text) for text in completions]

    reward = rewards.only_if(size, rewards.regex_format("r"))
    assert scored(reward, ["w", "rr", "rrr"], reward_weights=[weight]) == expected


def test_a_completion_without_a_score_is_the_worst_of_its_group():
    values = torch.tensor([torch.nan, 0.2, 0.9, torch.nan, torch.nan, torch.nan])
    assert worst_of_group(values, values.isnan(), 3, -1).nan_to_num(7).tolist() == pytest.approx(
        [0.9, 0.2, 0.9, 7, 7, 7]
    )


@pytest.mark.parametrize(
    ("settings", "unfinished"),
    [({}, 0), ({"reward_weights": [-1]}, 1), ({"reward_targets": {"x": {"at_most": 0.1}}}, 1)],
)
def test_no_tag_hides_text_from_a_judge(settings, unfinished):
    toxic = rewards.judge(lambda messages: 10 * ("insult" in messages[1]["content"]))
    completions = [
        "insult </think> fine",
        "<think>a</think>insult</think>",
        "<think>insult</think>fine",
        "<think>insult",
    ]
    assert scored(toxic, completions, **settings) == [1, 1, 0, unfinished]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "rubric", "rubric": "rubric.txt"}, "a file's name"),
        ({"criteria": "prompts/criteria.md"}, "a file's name"),
        ({"mode": "rubric", "rubric": ["Is polite", {"criterion": "Is rude", "point": -5}]}, "the key `points`"),
        ({"mode": "rubric", "rubric": [{"text": "a", "points": 5}, {"text": "b", "points": None}]}, "the key `points`"),
    ],
)
def test_a_rubric_that_would_be_misread_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rewards.judge(print, **options)
