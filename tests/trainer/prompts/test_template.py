"""On every template that TRL ships, a prompt reaches the model whole or is refused."""

import json
from pathlib import Path

import pytest
import trl

from builders.tokenizer import tiny_tokenizer
from trl_multiadv.data.messages import in_standard_form
from trl_multiadv.trainer.prompts.template import ChatTemplate

TEMPLATES = {path.stem: path for path in sorted((Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))}
NEED_PARTS = ("idefics", "llava", "smolvlm")  # Their models have a processor, for which TRL makes parts.


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def called(arguments):
    call = {"id": "abcdefghi", "type": "function", "function": {"name": "count", "arguments": arguments}}
    return [ASKED, said("assistant", None, tool_calls=[call]), said("tool", "Twelve.", tool_call_id="abcdefghi")]


ASKED = said("user", "How many?")
# Each prompt, and the texts that the model must read.
PROMPTS = {
    "parts": ([said("user", [{"type": "text", "text": "How many?"}])], ["How many?"]),
    "developer": ([said("system", "Be kind."), said("developer", "Be brief."), ASKED], ["Be kind.", "Be brief."]),
    "observation": ([ASKED, said("gpt", "Wait."), said("observation", "Twelve."), ASKED], ["Wait.", "Twelve."]),
    "object": (called({"shelf": "north", "lamp": None}), ["north", "Twelve."]),
    "text": (called('{"shelf": "north"}'), ["north", "Twelve."]),
}


def template_of(name):
    tokenizer = tiny_tokenizer()
    tokenizer.bos_token, tokenizer.chat_template = "<unk>", TEMPLATES[name].read_text("utf-8")
    return ChatTemplate(tokenizer, None, in_parts=name.startswith(NEED_PARTS))


def read(template, prompt):
    return template.render(template.readable(prompt, [], {}), [], {})


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_text_is_read_or_the_prompt_is_refused(name):
    template, rendered = template_of(name), {}
    for kind, (prompt, texts) in PROMPTS.items():
        try:
            rendered[kind] = read(template, prompt)
        except ValueError as error:
            assert "chat template" in str(error)
        else:
            assert all(text in rendered[kind] for text in texts) and "lamp" not in rendered[kind]
    assert rendered["parts"] == read(template, [ASKED])
    assert rendered.get("object") == rendered.get("text")


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_6", "deepseekv3", "glm4moe", "llama3_1"])
def test_a_template_with_a_place_for_everything_refuses_nothing(name):
    for prompt, texts in PROMPTS.values():
        assert texts[-1] in read(template_of(name), prompt)


@pytest.mark.parametrize(
    ("name", "prompt", "reason"),
    [
        ("gemma", PROMPTS["developer"][0], "refuses messages with the roles system, user: System role not supported"),
        ("phi3", PROMPTS["observation"][0], "leaves out message 3, whose role is 'tool'"),
        ("llama3", called({}), "leaves out the call in message 2"),
        ("qwen3", [said("narrator", "Once."), ASKED], "leaves out message 1, whose role is 'narrator'"),
    ],
)
def test_a_refusal_names_the_message_and_the_reason(name, prompt, reason):
    with pytest.raises(ValueError, match=reason):
        read(template_of(name), prompt)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "llama3_1", "gemma3", "gptoss", "deepseekv3", "phi3"])
def test_text_that_is_already_in_the_template_is_refused(name):
    template = template_of(name)
    with pytest.raises(ValueError, match="applied twice"):
        read(template, [said("user", text := read(template, [ASKED]))])
    assert "What does" in read(
        template, [said("user", f"What does {text} mean, and why do chat models need all of it?")]
    )


def test_older_forms_of_a_call_become_the_standard_one():
    function = {"name": "count", "arguments": {"shelf": None}}
    standard = said("assistant", "", tool_calls=[{"type": "function", "function": function}])
    as_text = function | {"arguments": json.dumps(function["arguments"])}
    forms = [said("function_call", json.dumps(as_text)), said("assistant", None, function_call=as_text)]
    assert in_standard_form(forms) == [standard, standard]
