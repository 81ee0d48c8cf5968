import json

import pyarrow.parquet
import pytest

from trl_multiadv.rewards import tool_call_accuracy, tool_call_format


def calls(*pairs):
    lines = "\n".join(json.dumps({"name": name, "parameters": parameters}) for name, parameters in pairs)
    return f"<think>Hm.</think>\n<tool_call>\n{lines}\n</tool_call>"


REFERENCE = calls(("f", {"a": 1, "b": 2}), ("g", {}))  # max = 1 + 3 + 1
RESPONSE = "<think>Hm.</think>\n<response>Hello.</response>"


@pytest.mark.parametrize(
    ("completion", "points"),
    [
        (calls(("g", {}), ("f", {"b": 2.0, "a": 1})), 5),
        (calls(("f", {"a": 1, "b": 2})), 1 / 2 + 1 + 2),
        (calls(("f", {"a": 1, "c": 2}), ("g", {})), 1 + (1 / 3 + 1) + 1),
        (calls(("f", {"a": True, "b": "2"}), ("g", {})), 1 + 1 + 1),
        (calls(("f", {"a": 0}), ("f", {"a": 1, "b": 2}), ("g", {})), 2 / 3 + 3 + 1),
        (calls(("h", {})), 0),
        (REFERENCE.replace('"g"', "g"), 0),
        (REFERENCE.removesuffix("</tool_call>"), 0),
        (f"<think>{REFERENCE[18:]}</think>", 0),
        ("<tool_call>" + "[" * 5000 + "</tool_call>", 0),
        ('<tool_call>{"name": "f", "parameters": 3}</tool_call>', 0),
        (RESPONSE, 0),
    ],
    ids=range(12),
)
def test_accuracy_follows_the_formula(completion, points):
    reward = tool_call_accuracy(penalize_extra_calls=False)
    assert reward(completions=[completion], reference=[REFERENCE]) == [pytest.approx(6 * points / 5 - 3)]


def test_one_call_cannot_match_two_reference_calls():
    reference = calls(("f", {"a": 1}), ("f", {"a": 1}))
    assert tool_call_accuracy()(completions=[calls(("f", {"a": 1}))], reference=[reference]) == [6 * 2.5 / 5 - 3]


def test_in_toolrls_formula_a_reference_without_a_call_gives_zero():
    reward = tool_call_accuracy(penalize_extra_calls=False)
    assert reward(completions=[RESPONSE, REFERENCE], reference=[RESPONSE] * 2) == [0, 0]


def test_format_wants_the_references_blocks_in_order_and_nothing_else():
    both = REFERENCE + "\n<response>Hi.</response>"
    wrong = [REFERENCE, RESPONSE, RESPONSE + REFERENCE[18:], both[18:], "Sure! " + both, both + " Bye", both * 2, ""]
    assert tool_call_format()(completions=[f" {both}\n", *wrong], reference=[both] * 9) == [1] + [0] * 8


def test_calls_that_trl_parsed_out_of_the_text_still_count():
    functions = [{"name": "f", "arguments": {"a": 1, "b": 2}}, {"name": "g", "arguments": "{}"}]
    turn = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [{"function": f} for f in functions]}
    batch = {"completions": [[turn]], "reference": [REFERENCE]}
    assert (tool_call_format()(**batch), tool_call_accuracy()(**batch)) == ([1], [3])


def test_a_bad_reference_gives_none():
    with pytest.warns(UserWarning, match="<tool_call> or <response>"):
        assert tool_call_accuracy()(completions=[REFERENCE] * 2, reference=["42", None]) == [None, None]


def test_every_toolrl_reference_gets_its_top_score(shared_data):
    rows = pyarrow.parquet.read_table(shared_data / "toolrl" / "test.parquet").to_pylist()
    references = [row["reward_model"]["ground_truth"] for row in rows]
    batch = {"completions": references, "reference": references}
    assert tool_call_format()(**batch) == [1] * 80
    assert tool_call_accuracy()(**batch) == [3 if "<tool_call>" in text else 0 for text in references]


def turn(*pairs, **rest):
    made = [{"type": "function", "function": {"name": name, "arguments": arguments}} for name, arguments in pairs]
    return {"role": "assistant", "content": "", "tool_calls": made, **rest}


F, G = ("f", {"a": 1, "b": 2}), ("g", {})
RESULT, CLOSING = {"role": "tool", "content": "ok"}, {"role": "assistant", "content": "Done."}


@pytest.mark.parametrize(
    "reference",
    [
        [{"name": "f", "arguments": F[1]}, {"name": "g", "arguments": {}}],
        [{"name": "f", "arguments": F[1]}, {"name": "g", "arguments": {"a": None, "b": None}}],  # As a table pads it.
        turn(F, G)["tool_calls"],
        turn(F, G),
        [{"role": "user", "content": "?"}, turn(F), RESULT, turn(G), RESULT, CLOSING],
        json.dumps([turn(F, G)], indent=2),
    ],
)
def test_a_reference_may_be_calls_or_messages(reference):
    batch = {"completions": [REFERENCE, RESPONSE], "reference": [reference] * 2}
    assert (tool_call_format()(**batch), tool_call_accuracy()(**batch)) == ([1, 0], [3, -3])


@pytest.mark.parametrize("reference", ['{"inputs": ["1"]}', [{"input": "1"}], "[1, 2]", [], 3, [CLOSING]])
@pytest.mark.parametrize("factory", [tool_call_format, tool_call_accuracy])
def test_another_tasks_cell_is_no_reference(factory, reference):
    with pytest.warns(UserWarning, match="cannot use"):
        assert factory()(completions=[REFERENCE], reference=[reference]) == [None]


def test_calls_count_in_any_turn_and_a_closing_answer_costs_nothing():
    first = turn(F, reasoning_content="Hm.")
    completions = [
        [first, RESULT, turn(G), RESULT, CLOSING],
        [first, RESULT, turn(G, reasoning_content="And g."), RESULT],
        [first, RESULT, turn(G, content="Now g."), RESULT, CLOSING],
        f"{calls(F)}<tool_response>{calls(('h', {}))[18:]}</tool_response>{calls(G)}<think>So.</think>Done.",
    ]
    batch = {"completions": completions, "reference": [REFERENCE] * 4}
    assert (tool_call_format()(**batch), tool_call_accuracy()(**batch)) == ([1, 1, 0, 0], [3] * 4)


def test_a_tag_inside_a_parsed_argument_is_text():
    made = [turn(("f", {"a": "</tool_call>"}))]
    assert tool_call_accuracy()(completions=[made], reference=[made]) == [3]


def test_the_default_makes_trying_every_value_lose():
    reference = calls(("f", {"a": 3, "b": 7}))
    every_pair = calls(*(("f", {"a": a, "b": b}) for a in range(10) for b in range(10)))
    batch = {"completions": [every_pair, calls(("f", {"a": 0, "b": 0})), reference], "reference": [reference] * 3}
    assert tool_call_accuracy(penalize_extra_calls=False)(**batch) == pytest.approx([1.515, 0, 3])
    assert tool_call_accuracy()(**batch) == pytest.approx([-2.95485, 0, 3])


def test_a_call_that_is_not_due_costs():
    batch = {"completions": [RESPONSE, REFERENCE], "reference": [RESPONSE] * 2}
    assert tool_call_accuracy()(**batch) == [0, -3]


ALLOWED = [{"tide": {"port": ["Port Alder", "Alder"], "unit": ["m", ""], "when": [{"day": [1, 2], "hour": ["", 6]}]}}]


@pytest.mark.parametrize("reference", [ALLOWED, json.dumps(ALLOWED), [ALLOWED[0] | {"another_rows_tool": None}]])
@pytest.mark.parametrize(
    ("changes", "points"),
    [
        ({}, 4),
        ({"port": "port-alder", "unit": "m", "when": {"day": 2, "hour": 6}}, 4),
        ({"port": "Birch"}, 3),
        ({"port": ["Port Alder", "Alder"]}, 3),
        ({"when": {"hour": 6}}, 3),
        ({"unit": "ft"}, 1 + 2 / 3 + 2),
    ],
)
def test_bfcls_reference_allows_each_of_its_values(reference, changes, points):
    batch = {
        "completions": [calls(("tide", {"port": "Alder", "when": {"day": 1}} | changes))],
        "reference": [reference],
    }
    assert tool_call_accuracy()(**batch) == [pytest.approx(6 * points / 4 - 3)]
    assert tool_call_format()(**batch) == [1]
