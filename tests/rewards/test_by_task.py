import asyncio
import pickle

import pytest

from trl_multiadv.rewards.by_task import TaskRewards
from trl_multiadv.rewards.from_recipe import build_rewards

OWN = """
calls = []

def size(completions, prompts, answer, log_extra=None, **kwargs):
    calls.append((prompts, completions, answer))
    if log_extra:
        log_extra("seen", completions)
    return [len(text) for text in completions]

def grade(completions, **kwargs):
    calls.append(completions)
    return {"helpful": [len(text) for text in completions], "safe": [1] * len(completions)}

async def grade_async(completions, **kwargs):
    return grade(completions)

def short(completions, **kwargs):
    return [1]

def steps(completions, **kwargs):
    return [[1, len(text)] for text in completions]

def count(completions, **kwargs):
    return list(calls)
"""
BATCH = {"prompts": list("pqrs"), "completions": ["1", "22", "333", "4"], "answer": [1, 2, 3, 5], "task": list("abca")}


def build(folder, entries, **named):
    (folder / "own.py").write_text(OWN)
    tasks = TaskRewards("task", {"a": [], "b": [], "c": [], **named})
    *built, count = build_rewards([*entries, "own.py:count"], folder, tasks=tasks)
    return [each.func for each in built], lambda: count.func(completions=[])


def test_a_reward_sees_only_its_tasks_rows_once_even_as_a_gate(tmp_path):
    entries = ["own.py:size", {"use": "regex_format", "pattern": "3", "only_if": "size"}]
    (size, gated), calls = build(tmp_path, entries, a=["size"], c=["size"])
    assert (size(**BATCH), gated(**BATCH)) == ([1, None, 3, 1], [0, None, 1, 0])
    assert size(**BATCH | {"task": list("bbbb")}) == [None] * 4
    assert calls() == [(["p", "r", "s"], ["1", "333", "4"], [1, 3, 5])]


def test_logged_columns_line_up_with_the_whole_batch(tmp_path):
    [size], _ = build(tmp_path, ["own.py:size"], b=["size"])
    table = []
    for tasks in ("abca", "aaaa"):
        size(**BATCH | {"task": list(tasks)}, log_extra=lambda *column: table.append(column))
    assert table == [("seen", [None, "22", None, None]), ("seen", [None] * 4)]


@pytest.mark.parametrize("use", ["grade", "grade_async"])
def test_scores_of_different_tasks_share_one_call(tmp_path, use):
    entries = [{"use": f"own.py:{use}", "score": score} for score in ("helpful", "safe")]
    split, calls = build(tmp_path, entries, a=["safe"], b=["helpful", "safe"])

    async def together():
        return await asyncio.gather(*(each(**BATCH) for each in split))

    scores = asyncio.run(together()) if use == "grade_async" else [each(**BATCH) for each in split]
    assert scores == [[None, 2, None, None], [1, 1, None, 1]]
    assert calls() == [["1", "22", "4"]]


def test_a_tasks_reward_can_be_pickled(tmp_path):
    [correct], _ = build(tmp_path, ["math_accuracy"], a=["math_accuracy"])
    assert pickle.loads(pickle.dumps(correct))(**BATCH) == [1, None, None, 0]


def test_a_tasks_reward_can_be_given_per_turn(tmp_path):
    [steps], _ = build(tmp_path, [{"use": "own.py:steps", "per": "turn"}], b=["steps"])
    assert steps.per_turn
    assert [score and score.turns for score in steps(**BATCH)] == [None, (1, 2), None, None]


def test_too_few_values_are_an_error(tmp_path):
    [short], _ = build(tmp_path, ["own.py:short"], a=["short"])
    with pytest.raises(ValueError, match="1 values for the 2 completions of its tasks"):
        short(**BATCH)


@pytest.mark.parametrize(
    ("entry", "named", "words"),
    [
        ("citations", {"a": ["corect"]}, "Task 'a' names 'corect'.*Did you mean 'correct'"),
        ("citations", {"a": ["correct", "citations"], "b": []}, "No reward applies to task 'b'"),
        ({"use": "citations", "only_if": "correct"}, {"a": ["correct"], "b": ["citations"]}, "needs its gate"),
    ],
)
def test_tasks_that_cannot_be_scored_are_refused(entry, named, words):
    with pytest.raises(ValueError, match=words):
        build_rewards([{"name": "correct", "use": "math_accuracy"}, entry], tasks=TaskRewards("task", named))
