import asyncio
import functools
import inspect

import pytest

from trl_multiadv.rewards import math_accuracy, only_if, regex_format
from trl_multiadv.rewards.maths import accuracy
from trl_multiadv.rewards.once_per_batch import once


class Gate:
    def __init__(self):
        self.calls = 0

    def score(self, completions, **kwargs):
        self.calls += 1
        return [1.0, 0.5, 0.0, None, float("nan")]

    async def score_later(self, completions, **kwargs):
        await asyncio.sleep(0)
        return self.score(completions)


def seven(completions, **kwargs):
    return [7.0] * len(completions)


def batch():
    return {"prompts": ["?"] * 5, "completions": ["a"] * 5}


@pytest.mark.parametrize(("threshold", "expected"), [(1, [7, 0, 0, None, None]), (0.5, [7, 7, 0, None, None])])
def test_a_reward_counts_only_from_the_threshold(threshold, expected):
    assert only_if(seven, Gate().score, threshold)(**batch()) == expected


def test_a_missing_reward_stays_missing_behind_a_closed_gate():
    assert only_if(Gate().score, seven, threshold=8)(**batch()) == [0, 0, 0, None, None]


@pytest.mark.parametrize("order", [1, -1])
def test_a_users_gate_runs_once_per_batch_in_either_order(order):
    gate = Gate()
    funcs = [once(gate.score), once(only_if(seven, gate.score)), once(once(gate.score))][::order]
    for count in (1, 2):
        arguments = batch()
        for func in funcs:
            func(**arguments)
        assert gate.calls == count


def test_an_async_gate_runs_once_when_started_together():
    gate, arguments = Gate(), batch()
    funcs = [once(only_if(seven, gate.score_later)), once(gate.score_later)]

    async def score():
        return await asyncio.gather(*(func(**arguments) for func in funcs))

    assert all(map(inspect.iscoroutinefunction, funcs))
    assert asyncio.run(score())[0] == [7, 0, 0, None, None]
    assert gate.calls == 1


def test_a_built_in_gate_runs_once_without_any_wrapper(monkeypatch):
    read = []
    monkeypatch.setattr(accuracy, "final_answer", lambda text, words: read.append(text) or text)
    correct, arguments = math_accuracy(), {"completions": ["1", "2"], "answer": [1, 1]}
    assert only_if(regex_format(r"\d"), correct)(**arguments) == correct(**arguments) == [1, 0]
    assert read == ["1", "2"]


def test_a_reused_list_is_not_mistaken_for_the_same_batch():
    correct, completions = math_accuracy(), ["1"]
    assert correct(completions=completions, answer=[1]) == [1]
    assert correct(completions=completions, answer=[2]) == [0]
    completions[0] = "2"
    assert correct(completions=completions, answer=[2]) == [1]


def test_a_caller_cannot_change_what_the_next_one_gets():
    shared, arguments = once(seven), batch()
    shared(**arguments)[0] = 0
    assert shared(**arguments) == [7] * 5


def test_a_decorator_around_a_shared_reward_is_not_skipped():
    shared = once(seven)
    halved = functools.wraps(shared)(lambda **kwargs: [value / 2 for value in shared(**kwargs)])
    assert once(halved)(**batch()) == [3.5] * 5


def test_a_failure_is_not_remembered():
    replies = [[1.0], ValueError("busy")]

    async def flaky(**kwargs):
        if isinstance(reply := replies.pop(), Exception):
            raise reply
        return reply

    shared, completions = once(flaky), ["a"]
    with pytest.raises(ValueError, match="busy"):
        asyncio.run(shared(completions=completions))
    assert asyncio.run(shared(completions=completions)) == [1.0]


def test_a_gate_of_the_wrong_length_is_named():
    with pytest.raises(ValueError, match="'score' returned 5 values for 1 completions"):
        only_if(seven, Gate().score)(completions=["a"])
