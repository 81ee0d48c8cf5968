"""Every built-in reward treats a `<think>` alike, whether the prompt or the model opened it."""

import pickle

import pytest

from trl_multiadv import rewards
from trl_multiadv.rewards.text import Decoded, text_of

CALL = '<tool_call>{"name": "f", "parameters": {}}</tool_call>'
OPEN = "User: Well?\nAssistant: <think>\n"


def says_hi(prompt, completion, requirement):
    return "hi" in completion


# name: (factory arguments, a right answer, its row, the best and the worst score)
CASES = {
    "checklist": ([says_hi], "hi", {"checklist": ["Greets."]}, 1, 0),
    "citations": ([], "So [1]", {"sources": ["text"]}, 1, 0),
    "code_tests": ([], "```\nx = 1\n```", {"tests": ["assert x == 1"]}, 1, 0),
    "json_schema": ([], "```json\n1\n```", {"schema": {"type": "number"}}, 1, 0),
    "math_accuracy": ([], r"\boxed{7}", {"answer": 7}, 1, 0),
    "puzzle_accuracy": (
        [],
        "<answer>7</answer>",
        {"puzzle": {"answer": "7", "metadata": {"source_dataset": "maze"}}},
        1,
        0,
    ),
    "regex_format": ([r"^<think>\n.*</think>\s*7$"], "7", {}, 1, 0),
    "text_match": ([], "Answer: Oslo", {"answer": "Oslo"}, 1, 0),
    "tool_call_accuracy": ([], CALL, {"reference": CALL}, 3, -3),
    "tool_call_format": ([], CALL, {"reference": CALL}, 1, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_an_answer_counts_only_after_the_reasoning_has_ended(name):
    if name == "puzzle_accuracy":
        pytest.importorskip("reasoning_gym")
    arguments, answer, row, best, worst = CASES[name]
    prefilled = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": "<think>\n"}]
    ended, endless = f"So.</think>\n{answer}", f"So.\n{answer}"
    prompts = ["Well?", "Well?", OPEN, OPEN, prefilled, prefilled]
    completions = [f"<think>\n{ended}", f"<think>\n{endless}", ended, endless]
    completions += [[{"role": "assistant", "content": text}] for text in (ended, endless)]
    columns = {key: [value] * 6 for key, value in row.items()}
    assert getattr(rewards, name)(*arguments)(prompts=prompts, completions=completions, **columns) == [best, worst] * 3


def test_a_mention_of_the_tag_opens_nothing():
    prompts = ["Reason after <think>, then answer.", [{"role": "user", "content": "Start with <think>"}], "?"]
    completions = ["7", "7", "I need no `<think>` for 7"]
    assert rewards.math_accuracy()(prompts=prompts, completions=completions, answer=[7] * 3) == [1, 1, 1]


def test_a_pattern_for_the_models_part_alone_still_matches():
    assert rewards.regex_format("^[^<]*</think>7$")(prompts=[OPEN], completions=["So.</think>7"]) == [1]


def test_only_if_hands_a_users_reward_the_batch_itself():
    seen, completions = [], ["So.</think>7", "7"]

    def own(completions, **kwargs):
        seen.append(completions)
        return [1.0, 1.0]

    gated = rewards.only_if(own, rewards.math_accuracy())
    assert gated(prompts=[OPEN] * 2, completions=completions, answer=[7, 7]) == [1, 0]
    assert seen[0] is completions


def test_decoded_text_survives_a_trip_to_another_process():
    text = pickle.loads(pickle.dumps(Decoded("x5", "<think>", "x</think>5")))
    assert (text, text_of(text), text_of(text + "!")) == ("x5", "<think>x</think>5", "x5!")
