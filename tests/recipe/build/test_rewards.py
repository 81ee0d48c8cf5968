import asyncio
import json

import pytest
import yaml

from trl_multiadv.data.mixture import Mixture
from trl_multiadv.recipe.build.rewards import build_rewards
from trl_multiadv.rewards.base import as_function

OWN = """
calls = []
def tone(completions, mood, strength=1.0, **kwargs):
    calls.append(1)
    return [strength * (text == wanted) for text, wanted in zip(completions, mood)]
def count(completions, **kwargs):
    return [len(calls)] * len(completions)
async def slow(completions, **kwargs):
    return [1.0, None]
def constant(value):
    return lambda completions, **kwargs: [value] * len(completions)
def length(completions, at_most=99, **kwargs):
    return [at_most] * len(completions)
def bounded(at_most):
    return length
def narrow(completions):
    return []
def judge(prompt, completion, requirement):
    return requirement in completion
"""
BATCH = {"prompts": ["?"] * 2, "completions": ["a", "b"], "completion_ids": [[1], [1]], "mood": ["a", "a"]}


@pytest.fixture
def build(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "shape.json").write_text(json.dumps({"type": "number"}))
    return lambda text: build_rewards(yaml.safe_load(text), tmp_path)


def test_a_gate_may_come_later_and_runs_once(build):
    short, tone, count = build("""
      - {name: short, use: length_budget, max_tokens: 1e2, weight: 1e-3, only_if: tone, threshold: 5e-1, scale: none}
      - {use: "own.py:tone", strength: 5e-1}
      - own.py:count
    """)
    assert (short.name, as_function(short).__name__, short.weight, short.scale) == ("short", "short", 0.001, "none")
    assert (short.all_columns, short.max_tokens, tone.max_tokens, tone.noise) == (("mood",), 100, None, None)
    assert [as_function(reward)(**BATCH) for reward in (short, tone, count)] == [[1, 0], [0.5, 0], [1, 1]]


def test_gates_chain_through_an_async_one_and_a_factory(build):
    last, *_ = build("""
      - {name: c, use: "own.py:constant", value: 3, only_if: b, threshold: 2}
      - {name: b, use: "own.py:constant", value: 2, only_if: slow}
      - {use: "own.py:slow"}
    """)
    assert asyncio.run(as_function(last)(**BATCH)) == [3, None]


def test_files_are_found_beside_the_recipe(build):
    rewards = build(
        "[{use: json_schema, schema: shape.json}, {use: checklist, judge: own.py:judge, requirements: [a]}]"
    )
    assert [as_function(reward)(completions=["a", "1"]) for reward in rewards] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "at least one entry"),
        ("{use: math_accuracy}", "must be a list"),
        ("[3]", "Reward 1: An entry must be a mapping"),
        ("[{name: a}]", "`use` is missing"),
        ("[math_acuracy]", "Did you mean 'math_accuracy'"),
        ("[{use: math_accuracy, answer_colum: a}]", r"Reward 1 \(math_accuracy\).*Did you mean 'answer_column'"),
        ("[{use: math_accuracy, wieght: 2}]", "Did you mean 'weight'"),
        ("[{use: own.py:tone, strenght: 2}]", "Did you mean 'strength'"),
        ("[own.py:narrow]", r"must accept `\*\*kwargs`"),
        ("[own.py:tune]", "Did you mean 'tone'"),
        ("[{use: own.py:bounded, at_most: 1}]", "keeps that key for itself, so rename the parameter"),
        ("[length_budget]", "'max_tokens' is required"),
        ("[math_accuracy, math_accuracy]", "Reward 2.*also named"),
        ("[{use: math_accuracy, weight: .inf}]", "weight must be a finite number"),
        ("[{use: math_accuracy, weight: yes}]", "weight must be a finite number"),
        ("[{use: math_accuracy, threshold: 1}]", "only with `only_if`"),
        ("[{use: math_accuracy, only_if: tune}, own.py:tone]", "Did you mean 'tone'"),
        ("[{use: math_accuracy, only_if: math_accuracy}]", "cycle"),
        ("[{use: own.py:tone, only_if: slow}, {use: own.py:slow, only_if: tone}]", "cycle: tone -> slow -> tone"),
        ("[{use: length_budget, max_tokens: 0}]", "at least 1"),
        ("[{use: length_budget, max_tokens: 1.5}]", "whole number"),
        ("[{use: length_budget, max_tokens: 4, free_tokens: 2}]", "only to a soft budget"),
        ("[{use: length_budget, max_tokens: 4, free_tokens: 4, soft: true}]", "must be below"),
        ("[{use: length_budget, max_tokens: 4, soft: 1}]", "soft must be true or false"),
        ("[{use: regex_format, pattern: 5}]", "pattern must be a non-empty string"),
        ("[{use: code_tests, timeout: 0}]", "timeout must be at least 0.01"),
        ("[{use: code_tests, memory_mb: 8}]", "memory_mb must be at least 64"),
        ("[{use: checklist, judge: own.py:judge, partial_factor: 2}]", "partial_factor must be at most 1"),
        ("[{use: regex_format, pattern: '('}]", "not a regular expression"),
        ("[{use: code_tests, isolation: bubblewarp}]", "Did you mean 'bubblewrap'"),
        ("[{use: json_schema, schema: missing.json}]", "missing.json"),
        ("[{use: json_schema, schema: {type: int}}]", r"at \$.type"),
        ("[{use: checklist, judge: 'http://judge.invalid/v1'}]", "model is required"),
    ],
)
def test_mistakes_are_refused_by_name(build, text, message):
    with pytest.raises(ValueError, match=message):
        build(text)


def test_a_key_of_the_entry_never_goes_to_the_function(build):
    [reward] = build("[{use: own.py:length, at_most: 18}]")
    assert (reward.target, as_function(reward)(**BATCH)) == ({"at_most": 18}, [99, 99])


@pytest.mark.parametrize(
    ("entry", "named", "words"),
    [
        ("citations", {"a": ["corect"]}, "Task 'a' names 'corect'.*Did you mean 'correct'"),
        ("citations", {"a": ["correct", "citations"], "b": None}, "No reward applies to task 'b'"),
        ({"use": "citations", "only_if": "correct"}, {"a": ["correct"], "b": ["citations"]}, "needs its gate"),
    ],
)
def test_tasks_that_cannot_be_scored_are_refused(entry, named, words):
    tasks = {task: {"rewards": own} if own else {} for task, own in named.items()}
    mixture = Mixture.parse({"dataset_name": "x", "mixture": tasks})
    with pytest.raises(ValueError, match=words):
        build_rewards([{"name": "correct", "use": "math_accuracy"}, entry], mixture=mixture)
