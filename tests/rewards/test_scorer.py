import asyncio
import functools
import inspect
import pickle
from dataclasses import replace

import numpy as np
import pytest

from trl_multiadv.rewards import judge, math_accuracy, only_if, per_turn, regex_format, split_scores
from trl_multiadv.rewards.base import spec_of
from trl_multiadv.rewards.maths import accuracy
from trl_multiadv.rewards.scorer import Scorer
from trl_multiadv.rewards.spec import with_settings
from trl_multiadv.rewards.values import UNSCORED

BATCH = {"prompts": list("pqrs"), "completions": ["1", "22", "333", "4"], "answer": [1, 2, 3, 5], "task": list("abca")}


class Calls:
    def __init__(self):
        self.seen = []

    def gate(self, completions, **kwargs):
        self.seen.append(completions)
        return [1.0, 0.5, None, float("nan")]

    async def gate_later(self, completions, **kwargs):
        await asyncio.sleep(0)
        return self.gate(completions)

    def size(self, completions, prompts, answer, log_extra=None, **kwargs):
        self.seen.append((prompts, completions, answer))
        if log_extra:
            log_extra("seen", completions)
        return [len(text) for text in completions]

    def grade(self, completions, **kwargs):
        self.seen.append(completions)
        return {"helpful": [len(text) for text in completions], "safe": [1] * len(completions)}


def seven(completions, **kwargs):
    return [7.0] * len(completions)


def on(tasks, func):
    return replace(spec_of(func), tasks=frozenset(tasks))


def scores(specs, **changes):
    return [each.values for each in Scorer(specs, "task").score(BATCH | changes)]


@pytest.mark.parametrize(("threshold", "expected"), [(1, [7, 0, None, None]), (0.5, [7, 7, None, None])])
def test_a_reward_counts_only_from_the_threshold(threshold, expected):
    assert only_if(seven, Calls().gate, threshold)(**BATCH) == expected


def test_a_missing_reward_stays_missing_behind_a_closed_gate():
    assert only_if(Calls().gate, seven, threshold=8)(**BATCH) == [0, 0, None, None]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("gate", ["gate", "gate_later"])
def test_a_gate_that_is_a_reward_runs_once_a_batch(gate, order):
    calls = Calls()
    gated = only_if(seven, getattr(calls, gate))
    scorer = Scorer([spec_of(getattr(calls, gate)), spec_of(gated)][::order])
    for count in (1, 2):
        assert [each.values for each in scorer.score(BATCH)][::order] == [[1, 0.5, None, None], [7, 0, None, None]]
        assert len(calls.seen) == count
    assert inspect.iscoroutinefunction(gated.__call__) == (gate == "gate_later")


def test_a_failed_judge_is_told_from_a_reward_that_does_not_apply():
    def ask(messages):
        return "?" if "22" in messages[-1]["content"] else '{"score": 10}'

    judged = on("ab", reward := judge(ask, retries=0))
    with pytest.warns(UserWarning, match="The judge failed"):
        own, behind = scores([judged, spec_of(seven).behind(judged, 1)])
    assert (own, behind) == ([1, UNSCORED, None, 1], [7, UNSCORED, None, 7])
    assert reward(**BATCH) == [1, None, 1, 1]


def test_a_reward_sees_only_its_tasks_rows_once_even_as_a_gate():
    size = on("ac", (calls := Calls()).size)
    assert scores([size, spec_of(regex_format("3")).behind(size, 1)]) == [[1, None, 3, 1], [0, None, 1, 0]]
    assert scores([size], task=list("bbbb")) == [[None] * 4]
    assert calls.seen == [(["p", "r", "s"], ["1", "333", "4"], [1, 3, 5])]


def test_logged_columns_line_up_with_the_whole_batch():
    scorer, table = Scorer([on("b", Calls().size)], "task"), []
    for tasks in ("abca", "aaaa"):
        scorer.score(BATCH | {"task": list(tasks), "log_extra": lambda *column: table.append(column)})
    assert table == [("seen", [None, "22", None, None]), ("seen", [None] * 4)]


def test_scores_of_different_tasks_share_one_call():
    helpful, safe = split_scores((calls := Calls()).grade, ["helpful", "safe"])
    assert scores([on("b", helpful), on("ab", safe)]) == [[None, 2, None, None], [1, 1, None, 1]]
    assert calls.seen == [["1", "22", "4"]]


def test_a_tasks_reward_can_be_given_per_turn():
    steps = per_turn(lambda completions, **_: [[1, len(text)] for text in completions])
    assert [score and score.turns for score in scores([on("b", steps)])[0]] == [None, (1, 2), None, None]
    assert scores([spec_of(functools.partial(steps, more=1))])[0][2].turns == (1, 3)


def test_an_error_names_its_reward_and_spares_the_others():
    short = on("a", lambda **_: [1])
    failed, gated, other = Scorer([short, spec_of(seven).behind(short, 1), spec_of(seven)], "task").score(
        BATCH, "step 3"
    )
    assert str(failed.error) == str(gated.error)
    assert "'<lambda>' returned 1 values for 2 completions in step 3" in str(failed.error)
    assert (gated.values, other.values, other.error) == ([None] * 4, [7] * 4, None)


def test_a_top_level_setting_wins_reward_by_reward_and_none_removes():
    own = {"target": {"at_most": 1}, "schedule": {"type": "constant"}, "noise": {"false_positive_rate": 0.1}}
    specs = [replace(spec_of(seven), name=name, weight=2, **own) for name in "abc"]
    top = {key: {"a": {"other": 1}, "b": None} for key in ("reward_targets", "reward_schedules", "reward_noise")}
    found = with_settings(specs, top | {"reward_weights": [3, 4, 5]})
    for field, value in own.items():
        assert [getattr(spec, field) for spec in found] == [{"other": 1}, None, value]
    assert [spec.weight for spec in found] == [3, 4, 5]


# Stock TRL calls the rewards one by one.


def test_a_built_in_gate_runs_once_for_each_round_of_calls(monkeypatch):
    read = []
    correct, arguments = math_accuracy(), {"completions": ["1", "2"], "answer": [1, 1]}
    gated, correct = pickle.loads(pickle.dumps([only_if(regex_format(r"\d"), correct), correct]))
    monkeypatch.setattr(accuracy, "final_answer", lambda text, words: read.append(text) or text)
    for count in (1, 2):
        assert gated(**arguments) == correct(**arguments) == [1, 0]
        assert read == ["1", "2"] * count


def test_another_batch_is_never_given_the_shared_result():
    correct, completions = math_accuracy(), [[{"role": "assistant", "content": "1"}]]
    gated = only_if(seven, correct)
    assert correct(completions=completions, answer=[1]) == [1]
    assert gated(completions=completions, answer=[2]) == [0]
    completions[0][0]["content"] = "2"
    assert correct(completions=completions, answer=[2], image=[np.zeros(2)]) == [1]
    assert gated(completions=completions, answer=[2], image=[np.zeros(2)]) == [7]


def test_a_decorator_around_a_reward_is_not_skipped():
    inner = only_if(seven, seven)
    halved = functools.wraps(inner)(lambda **kwargs: [value / 2 for value in inner(**kwargs)])
    assert scores([spec_of(halved)]) == [[3.5] * 4]


def test_a_failure_is_raised_as_it_is_and_not_remembered():
    replies = [[1.0], KeyError("busy")]

    async def flaky(**kwargs):
        if isinstance(reply := replies.pop(), Exception):
            raise reply
        return reply

    gated = only_if(seven, flaky)
    with pytest.raises(KeyError, match="busy"):
        asyncio.run(gated(completions=["a"]))
    assert asyncio.run(gated(completions=["a"])) == [7]
