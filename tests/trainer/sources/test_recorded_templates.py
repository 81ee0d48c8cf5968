"""Recorded text under the chat templates of real models, which TRL ships."""

import re
import string
from pathlib import Path

import pytest
import trl
from datasets import Dataset
from transformers import AutoModelForCausalLM

from builders.tokenizer import tiny_tokenizer
from tests import dumps
from tests.trainer.helpers import make_config
from trl_multiadv import MultiAdvTrainer, rewards

ASKED = [{"role": "user", "content": "q"}]
ENDS = {
    "qwen3": "<|im_end|>",
    "qwen3_5_think": "<|im_end|>",
    "llama3_2": "<|eot_id|>",
    "gptoss": "<|return|>",
    "deepseek_r1_distill": "<｜end▁of▁sentence｜>",
    "gemma4": "<turn|>",
}


def tokenizer_of(name):
    if not (path := Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").is_file():
        pytest.skip("this TRL does not ship the template")
    tokenizer = tiny_tokenizer(string.printable + "｜▁")
    tokenizer.chat_template = path.read_text()
    special = sorted(set(re.findall(r"<\|\w+\|?>|<\w+\|>", tokenizer.chat_template)))
    tokenizer.add_special_tokens({"bos_token": "<bos>", "eos_token": ENDS[name], "extra_special_tokens": special})
    return tokenizer


@pytest.fixture
def source(tiny_model, tmp_path):
    def source(tokenizer, dump, dataset=None):
        model = AutoModelForCausalLM.from_pretrained(tiny_model)
        model.generation_config.eos_token_id = tokenizer.eos_token_id
        args = make_config(tmp_path / "run", recorded_rollouts=dump, max_completion_length=200)
        return MultiAdvTrainer(model, [rewards.stored("x")], args, dataset, processing_class=tokenizer).recorded

    return source


def written(source, tokenizer):
    return [(tokenizer.decode(each.ids), each.truncated) for each in source._groups.load(0)]


def flat(tokenizer, messages, **options):
    """As verl decodes it."""
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False, **options)
    return tokenizer.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("name", "key", "start", "end"),
    [
        ("qwen3", "reasoning_content", "<think>\n", "\n</think>\n\n"),
        ("qwen3_5_think", "reasoning_content", "", "\n</think>\n\n"),
        ("deepseek_r1_distill", "reasoning_content", "", "\n</think>\n\n"),
        (
            "gptoss",
            "thinking",
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_what_was_cut_off_is_not_closed_by_the_template(source, tmp_path, name, key, start, end):
    tokenizer = tokenizer_of(name)
    rows = [([{"role": "assistant", key: "hm", "content": content}], 1.0, 0.0) for content in ("", "4")]
    assert written(source(tokenizer, dumps.trl(tmp_path / "trl", [(ASKED, rows)])), tokenizer) == [
        (f"{start}hm", True),
        (f"{start}hm{end}4{ENDS[name]}", False),
    ]
    log = dumps.log(tmp_path / "log", [(ASKED, rows)], truncated=[False, True])
    assert written(source(tokenizer, log), tokenizer) == [
        (f"{start}hm{end}{ENDS[name]}", False),
        (f"{start}hm{end}4", True),
    ]


def test_the_templates_opening_is_not_taken_for_the_models(source, tmp_path):
    tokenizer = tokenizer_of("qwen3_5_think")
    prompt = tokenizer.apply_chat_template(ASKED, add_generation_prompt=True, tokenize=False)
    dump = dumps.swift(tmp_path / "dump", [(prompt, [("<think>\nhm</think>4", 1.0, 0.0), ("hm</think>4", 0.0, 0.0)])])
    assert written(source(tokenizer, dump), tokenizer) == [("hm</think>4<|im_end|>", False)] * 2


@pytest.mark.parametrize("name", ["qwen3", "llama3_2", "gptoss", "gemma4"])
def test_an_agents_flattened_turns_are_not_trained_on(source, tmp_path, name):
    tokenizer = tokenizer_of(name)
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 2}}}
    with_tool = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "4"}]
    with_user = [{"role": "assistant", "content": "5"}, {"role": "user", "content": "No."}]
    prompt = flat(tokenizer, ASKED)
    agents = [flat(tokenizer, ASKED + turns).removeprefix(prompt) + "It is 4." for turns in (with_tool, with_user)]
    agents[1] = agents[name != "gptoss"]  # Nothing is left of its user's turn but the word.
    texts = [*agents, "Ask the user, or the assistant.\n\n<tool_call>{}</tool_call>"]
    groups = [
        (flat(tokenizer, [{"role": "user", "content": str(number)}]), [(text, 1.0, 0.0), ("4", 0.0, 0.0)])
        for number, text in enumerate(texts)
    ]
    recorded = source(tokenizer, dumps.verl(tmp_path / "dump", groups))
    assert (
        recorded._kept.tolist() == [2]
        and "2 of the 3 recorded groups have a completion of several" in recorded.notes[0]
    )


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "user", "content": "What came after 01 Jan 2020?"}],
        [{"role": "system", "content": "Be brief."}, *ASKED],
        [*ASKED, {"role": "assistant", "content": "a"}, *ASKED],
    ],
)
@pytest.mark.parametrize(("name", "day"), [("llama3_2", "03 Feb 2025"), ("gptoss", "2025-02-03")])
def test_a_prompt_keeps_its_special_tokens_and_the_date_of_its_day(source, tmp_path, name, day, messages):
    tokenizer = tokenizer_of(name)
    then = {"chat_template": re.sub(r"strftime_now\(.*?\)", repr(day), tokenizer.chat_template)}
    dump = dumps.verl(tmp_path / "dump", [(flat(tokenizer, messages, **then), dumps.GROUPS[1][1])])
    dataset = Dataset.from_list([{"prompt": messages}]) if len(messages) > 2 else None
    sent = tokenizer.decode(source(tokenizer, dump, dataset)._groups.load(0)[0].prompt_ids)
    assert day in sent
    assert sent == tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **then)


def test_a_tools_output_in_an_agents_own_tags_is_not_trained_on(source, tmp_path):
    texts = [
        "<search>tides</search>\n<information>At noon.</information> Noon.",
        "<python>print(4)</python> <stdout>4</stdout> It is 4.",
        "<think>Easy.</think><code>4</code><answer>4</answer>",
    ]
    groups = [(f"q{number}", [(text, 1.0, 0.0), ("4", 0.0, 0.0)]) for number, text in enumerate(texts)]
    assert source(tiny_tokenizer(), dumps.lists(tmp_path / "dump", groups))._kept.tolist() == [2]


@pytest.mark.parametrize(
    ("texts", "cut"),
    [
        (["Noon.", "It is low at", "Well, the se"], [False, True, True]),
        (["Noon.", "It is at 10.", "It is at 12."], [False] * 3),
        (["7", "17 + 15 = 32", "17 + 15 = 33"], [False] * 3),
    ],
)
def test_a_dump_keeps_the_limit_that_it_was_recorded_under(source, tmp_path, texts, cut):
    dump = dumps.verl(tmp_path / "dump", [("q", [(text, 1.0, 0.0) for text in texts])])
    assert [each.truncated for each in source(tiny_tokenizer(), dump)._groups.load(0)] == cut
