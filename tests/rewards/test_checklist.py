import asyncio
import json
import threading

import pytest

from trl_multiadv.rewards import checklist

BATCH = {"prompts": ["Say a and b."] * 3, "completions": ["a b", "a", "c"], "checklist": [["a", "b"]] * 3}
ONE = {"prompts": ["?"], "completions": ["a"], "checklist": [["a"]]}


def contains(prompt, completion, requirement):
    return requirement in completion


async def contains_later(prompt, completion, requirement):
    await asyncio.sleep(0)
    return "Yes." if requirement in completion else "No, it does not."


@pytest.mark.parametrize("judge", [contains, contains_later])
def test_all_met_is_one_and_fewer_are_scaled(judge):
    assert checklist(judge)(**BATCH) == [1, 0.25, 0]
    assert checklist(judge, partial_factor=1, requirements=["a", "b"])(completions=["a"]) == [0.5]


def test_reasoning_that_never_ends_meets_no_requirement():
    batch = {"prompts": ["?", "?<think>", "?<think>", "?"], "checklist": [["It is not rude."]] * 3 + [None]}
    completions = ["<think>Hm", "Hm", "Hm</think>Hello", "<think>Hm"]
    assert checklist(lambda *question: True)(completions=completions, **batch) == [0, 0, 1, None]


def test_forms_of_the_column():
    assert checklist(contains)(completions=["a"] * 3, checklist=['["a", "b"]', "a\nb", None]) == [0.25, 0.25, None]


def test_a_failing_or_hanging_judge_costs_only_its_own_completion():
    release = threading.Event()

    def judge(prompt, completion, requirement):
        return {"a b": lambda: True, "a": lambda: 1 / 0, "c": release.wait}[completion]()

    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert checklist(judge, retries=0, timeout=1)(**BATCH) == [1, None, None]
    release.set()


def test_concurrency_is_reached_and_not_exceeded():
    open_now, peak = set(), []

    async def judge(*question):
        open_now.add(question)
        await asyncio.sleep(0.01)
        peak.append(len(open_now))
        open_now.remove(question)
        return True

    checklist(judge, concurrency=4)(**BATCH)
    assert max(peak) == 4


@pytest.mark.filterwarnings("ignore:The checklist judge failed")
def test_three_batches_in_a_row_without_a_verdict_raise():
    reward = checklist(lambda prompt, completion, requirement: completion, retries=0)

    def ask(*replies, requirements=("a",)):
        return reward(completions=list(replies), checklist=[requirements] * len(replies))

    assert [ask("eh"), ask("eh"), ask("eh", "no"), ask("eh"), ask("eh")] == [[None], [None], [None, 0], [None], [None]]
    assert ask("eh", requirements=None) == [None]
    with pytest.raises(ValueError, match=r"no verdict for 3 batches in a row.*no clear verdict: 'eh'"):
        ask("eh")
    assert ask("yes") == [1]


def test_endpoint(server, monkeypatch):
    def answer(body):
        case = json.loads(body["messages"][1]["content"])
        return "<think>No?</think> YES" if case["requirement"] in case["response"] else "**No**"

    monkeypatch.setenv("JUDGE_KEY", "test-key")
    server.answer = answer
    assert checklist(server.url, model="small", api_key_env="JUDGE_KEY")(**BATCH) == [1, 0.25, 0]
    seen = [(path, key, body["model"]) for path, key, body in server.requests]
    assert seen == [("/v1/chat/completions", "Bearer test-key", "small")] * 6


@pytest.mark.parametrize("first", [503, 429, "Perhaps", None])
def test_a_passing_fault_is_retried(server, first):
    server.answer = lambda body: first if len(server.requests) == 1 else "YES"
    assert checklist(server.url, model="small")(**ONE) == [1]
    assert len(server.requests) == 2


def test_a_lasting_fault_gives_none(server):
    server.answer = lambda body: 500
    with pytest.warns(UserWarning, match="500"):
        assert checklist(server.url, model="small", retries=1)(**ONE) == [None]
    assert len(server.requests) == 2


def test_a_silent_server_times_out(server):
    release = threading.Event()
    server.answer = lambda body: release.wait(30) and None
    with pytest.warns(UserWarning, match="TimeoutError"):
        assert checklist(server.url, model="small", retries=0, timeout=0.1)(**ONE) == [None]
    release.set()
