import pytest

from trl_multiadv.transcripts import answers, output, transcript


def test_an_agents_turns_keep_their_calls_and_results():
    call = {"type": "function", "function": {"name": "search", "arguments": {"query": "é"}}}
    messages = [
        {"role": "assistant", "content": None, "reasoning_content": "Look.", "tool_calls": [call]},
        {"role": "tool", "name": "search", "content": 3},
        {"role": "assistant", "content": [{"type": "image"}, {"type": "text", "text": "Three."}]},
    ]
    expected = '[assistant] <think>Look.</think>\n→ search({"query": "é"})\n[tool] 3\n[assistant] (image)Three.'
    assert transcript(messages) == expected
    assert output(messages) == '<think>Look.</think>\n→ search({"query": "é"})\n(image)Three.'
    assert transcript([{"role": "assistant", "content": "4"}]) == transcript("4") == "4"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"category":"bug", "urgent": true, "note": "cut of', ['"category": "bug"', '"urgent": true']),
        ("<think>a\nb</think><answer>7</answer> \\boxed{7}", ["<answer>7</answer>", "\\boxed{7}"]),
        ("It crashes.\nCategory: bug", ["Category: bug"]),
        ("17 + 5 = 22", []),
    ],
)
def test_answers_within_a_text(text, expected):
    assert answers(text) == expected
