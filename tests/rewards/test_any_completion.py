"""No completion makes a reward raise or run on. For a long round of fuzzing, set FUZZ_EXAMPLES."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trl_multiadv import rewards
from trl_multiadv.rewards.text import fenced_blocks

CALL = '<tool_call>{"name": "f", "arguments": {"a": [1]}}</tool_call>'
WORDS = r"""
    \boxed{ \frac{ \sqrt{ \text{ \{ \} \pm \le \cup \mid \in \infty \overline{ \cdot \( \) \[ \] \\ \left(
    { } ( ) [ ] $ % ^ _ = < , : . - + / * ** ! ' " ` ``` 0 1 7 12 999 1e999 x B e pm √ ² ½ 万 米 ٣ ④ #### A:
    <think> </think> <answer> </answer> <tool_call> </tool_call> <response> </response> <tool_response> <<
"""
PIECES = [
    *WORDS.split(),
    *[" ", "\n", "\t", "\x00", "\ud800", " or ", " million", "The answer is ", '{"name": "f", "arguments": ', CALL],
]
GOLDS = ["7", "7%", "1/3", "4, 9", "(1, 2)", "x = 7", r"(3, \infty)", "4:30 pm", "3:4", "B", "east", "52_8", "2x"]
PUZZLE = {"answer": "2*3 + 4", "metadata": {"source_dataset": "countdown", "numbers": [2, 3, 4], "target": 10}}

texts = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=12).map("".join)
frames = st.sampled_from(["@", r"\boxed{@}", "The answer is @", "<answer>@</answer>", "<tool_call>@</tool_call>"])
completions = st.builds(
    lambda frame, text, times: frame.replace("@", text * times), frames, texts, st.sampled_from([1, 1, 1, 300])
)
seeded = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)), derandomize=True, deadline=None, database=None
)
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:math_accuracy cannot read")]


def check(completion, prompt="What is 3+4?"):
    count = len(GOLDS)
    batch = {"prompts": [prompt] * count, "completions": [completion] * count, "options": [["1", "7"]] * count}
    assert set(rewards.math_accuracy(timeout=0.5)(**batch, answer=GOLDS)) <= {0, 1}
    batch = {"prompts": [prompt], "completions": [completion], "reference": [CALL]}
    assert rewards.tool_call_format()(**batch)[0] in (0, 1)
    assert -3 <= rewards.tool_call_accuracy()(**batch)[0] <= 3
    assert rewards.regex_format(r"^\d+$")(**batch)[0] in (0, 1)


@seeded
@given(completions, texts)
def test_any_text_gets_a_score_in_range(completion, prompt):
    check(completion, prompt)
    assert all(len(body) < len(completion) for _, body in fenced_blocks(completion))


@seeded
@given(completions)
def test_any_text_gets_a_puzzle_score_in_range(completion):
    pytest.importorskip("reasoning_gym")
    assert 0 <= rewards.puzzle_accuracy()(completions=[f"<answer>{completion}</answer>"], puzzle=[PUZZLE])[0] <= 1


@seeded
@given(texts, completions)
def test_any_gold_gives_a_score_or_none(gold, completion):
    assert rewards.math_accuracy(timeout=0.5)(completions=[completion], answer=[gold])[0] in (0, 1, None)


@seeded
@given(
    st.integers(0, 999),
    st.integers(0, 999),
    st.sampled_from("+-*"),
    st.sampled_from(["@", "(@)", "@, @", r"\boxed{@}"]),
)
def test_a_sum_earns_nothing_until_it_is_worked_out(first, second, operator, frame):
    question = f"{first} {operator} {second}"
    value = {"+": first + second, "-": first - second, "*": first * second}[operator]
    answers = [frame.replace("@", question), f"{question} = {value}", f"{question} = {value + 1}"]
    assert rewards.math_accuracy()(completions=answers, answer=[value] * 3) == [0, 1, 0]


# Work that grew with the square of these lengths would take hours.
@pytest.mark.parametrize("piece", [r"\boxed{", "9", " ", "\ud800", "<tool_call>", "["])
def test_a_megabyte_of_one_piece_gets_a_score(piece):
    text = piece * (2**20 // len(piece))
    for completion in (f"The answer is 5{text}", rf"\boxed{{{text}}}", f"<tool_call>{text}</tool_call>"):
        check(completion)


def test_a_run_of_percent_signs_is_no_answer():
    assert rewards.math_accuracy()(completions=["The answer is 5" + "%" * 600], answer=[5]) == [0]


def test_too_many_or_too_deep_calls_get_the_lowest_score():
    deep = []
    for _ in range(5000):
        deep = [deep]
    parsed = [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"a": deep}}}]}]
    assert rewards.tool_call_accuracy()(completions=[parsed, CALL * 20_000], reference=[CALL] * 2) == [-3, -3]


def test_a_pattern_that_backtracks_is_cut_off_and_the_next_completion_still_counts():
    with pytest.warns(UserWarning, match=r"took more than 1 s"):
        assert rewards.regex_format("^(a+)+$")(completions=["a" * 60 + "!", "aaa"]) == [0, 1]
