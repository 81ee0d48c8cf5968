import json

import pytest
from transformers import LlamaForCausalLM

from tests.families import tokenizer_of
from trl_multiadv.recipe.check import check_recipe

pytestmark = pytest.mark.long

SCHEMA = {"type": "dict", "properties": {"day": {"type": "integer", "description": "The day."}}}
ROWS = [
    {
        "prompt": f"The tide on day {day}?",
        "tools": json.dumps([{"name": "tide", "description": "Tides.", "parameters": SCHEMA}]),
        "reference": json.dumps([{"tide": {"day": [day], "unit": ["", "m"]}}]),
    }
    for day in range(4)
]


@pytest.fixture
def findings(write, script, tiny_model, tmp_path):
    def findings(family, rows=ROWS, known=True, **options):
        (tokenizer, _), model = tokenizer_of(family), LlamaForCausalLM.from_pretrained(tiny_model)
        tokenizer.chat_template += "" if known else "{# Edited. #}"
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        for each in tokenizer, model:
            each.save_pretrained(tmp_path / "model")
        script[:] = ['<tool_call>{"name": "tide", "arguments": {"day": 1}}</tool_call>', "No idea."]
        settings = {"model_name_or_path": str(tmp_path / "model"), "prompt_format": "chat", "max_completion_length": 80}
        report = check_recipe(write([{"use": "tool_call_accuracy", **options}], rows=rows, **settings))
        return [[each["message"] for each in report[kind] if each["reward"]] for kind in ("problems", "notes")]

    return findings


def test_a_call_in_a_known_format_scores_and_guessing_gets_a_note(findings):
    problems, (note,) = findings("llama3_1", penalize_extra_calls=False)
    assert problems == []
    assert "100 calls of which one has the right values get 1.02, and one call with wrong values gets 1." in note


def test_by_default_there_is_no_note_and_silence_may_be_right(findings):
    rows = [*ROWS, *(row | {"reference": "<response>Hello.</response>"} for row in ROWS[:2])]
    assert findings("llama3_1", rows) == [[], []]


def test_a_format_without_a_parser_is_a_problem_if_the_template_teaches_it(findings):
    (problem,), notes = findings("llama3_1", known=False)
    assert "on 4 of 4 rows a right call" in problem and '{"name": "tide", "parameters": {"day": ' in problem
    assert "gets -3 in place of 3" in problem and notes == []


def test_without_tools_in_the_prompt_it_is_a_note(findings):
    rows = [{key: row[key] for key in ("prompt", "reference")} for row in ROWS]
    problems, (note,) = findings("llama3_1", rows, known=False)
    assert problems == [] and note.startswith("The model's own format fails")
