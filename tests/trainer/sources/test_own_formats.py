"""Built-in rewards read a turn in each model family's own format."""

import json
import pickle
from functools import cache
from types import SimpleNamespace

import pytest
from trl.chat_template_utils import add_response_schema, parse_response

from tests.families import TEMPLATES, tokenizer_of
from trl_multiadv import rewards
from trl_multiadv.recipe.check.own_format import write_call
from trl_multiadv.rewards import reply
from trl_multiadv.trainer.sources.tags import TagReader, response_template

PROMPT = [{"role": "user", "content": "Help?"}]
ARGUMENTS = {"zip": "10001", "days": 3, "metric": False, "hours": [6, 18], "place": {"city": "Oslo"}}
TYPES = dict(zip(ARGUMENTS, ["string", "integer", "boolean", "array", "object"], strict=True))
SCHEMA = {"type": "object", "properties": {name: {"type": kind, "description": "-"} for name, kind in TYPES.items()}}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Look.", "parameters": SCHEMA}}]
CALL = {"name": "look", "arguments": ARGUMENTS}
BLOCK = f"<tool_call>\n{json.dumps({'name': 'look', 'parameters': ARGUMENTS})}\n</tool_call>"
ROW = {"reference": json.dumps([CALL]), "answer": "42"}
ACCURACY, FORMAT, MATH = rewards.tool_call_accuracy(), rewards.tool_call_format(), rewards.math_accuracy()
# How a family begins and ends its reasoning, if not with <think>.
REASONING = {
    "gptoss": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    "gemma4": ("<|channel>thought\n", "\n<channel|>"),
}
QUICK = {"gemma4", "glm4moe", "gptoss", "lfm2_2_5", "llama3_1", "qwen3", "qwen3_5_think"}
EVERY_TEMPLATE = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.long)
    for name, path in TEMPLATES.items()
    if response_template(SimpleNamespace(response_template=None), path.read_text("utf-8"))
]


class Model:
    def __init__(self, name, parsed_by_trl):
        self.tokenizer, self.stops = tokenizer_of(name)
        if parsed_by_trl:
            add_response_schema(self.tokenizer)
        self.begin, self.end = REASONING.get(name.partition("_")[0], ("<think>", "</think>"))
        self.asked, self.eos = self.render(PROMPT, add_generation_prompt=True), self.tokenizer.eos_token
        self.thinking = "" if self.asked.rstrip().endswith("<think>") else self.begin

    def render(self, messages, **options):
        options |= {"enable_thinking": True, "thinking": True}
        return self.tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False, **options)

    def call(self, **changes):
        written = write_call(self.render, PROMPT, CALL | {"arguments": ARGUMENTS | changes})
        return written and written.text + self.eos

    def answer(self, text):
        return f"{self.thinking}Perhaps 7.{self.end}{text}{self.eos}"

    def completion(self, text, tools=TOOLS, asked=None):
        tokenizer = self.tokenizer
        prompt, ids = (tokenizer.encode(each, add_special_tokens=False) for each in (asked or self.asked, text))
        ids = ids[: next((place + 1 for place, token in enumerate(ids) if token in self.stops), None)]
        turn = {"role": "assistant", "content": tokenizer.decode(ids, skip_special_tokens=True)}
        if tokenizer.response_template:
            turn = parse_response(tokenizer, ids, prefix=prompt)
        reader = TagReader(tokenizer, self.stops, tokenizer.chat_template)
        read = reader.read([turn], prompt, ids, tools)
        assert read == [turn]
        return read

    def scores(self, reward, *texts, **options):
        columns = {key: [value] * len(texts) for key, value in ROW.items()}
        return reward(completions=[self.completion(text, **options) for text in texts], **columns)


@cache
def model_of(name, parsed_by_trl=False):
    return Model(name, parsed_by_trl)


def test_the_templates_of_every_family_are_found():
    assert {each.values[0] for each in EVERY_TEMPLATE} >= QUICK


@pytest.mark.parametrize("parsed_by_trl", [False, True])
@pytest.mark.parametrize("name", EVERY_TEMPLATE)
def test_a_call_scores_by_its_values_and_not_if_it_is_cut_off(name, parsed_by_trl):
    model = model_of(name, parsed_by_trl)
    if name.startswith("deepseek_r1_distill"):
        assert model.call() is None
        return
    right, cut = model.call(), model.call()[: model.call().index("Oslo") + 4]
    texts = right, model.call(days=4), cut, model.answer("No idea."), model.answer(BLOCK)
    for tools in TOOLS, []:
        assert model.scores(ACCURACY, *texts, tools=tools) == pytest.approx([3, 6 * 6 / 7 - 3, -3, -3, 3])


@pytest.mark.parametrize("parsed_by_trl", [False, True])
@pytest.mark.parametrize("name", EVERY_TEMPLATE)
def test_only_what_follows_finished_reasoning_is_the_answer(name, parsed_by_trl):
    model = model_of(name, parsed_by_trl)
    unfinished = model.thinking + r"Maybe \boxed{42}, but"
    texts = model.answer(r"With max(a, f(b)), \boxed{42}"), unfinished, unfinished + model.eos
    assert model.scores(MATH, *texts, unfinished + model.end + model.eos) == [1, 0, 0, 0]
    like_a_call = model.answer('{"name": "42", "parameters": {}}')
    for reward in rewards.json_schema({"type": "object"}), rewards.json_field("name"):
        assert model.scores(reward, like_a_call, model.thinking + '{"name": "42"}') == [1, 0]
    assert model.scores(rewards.regex_format(r"^<think>.*</think>\s*42$"), model.answer("42"), unfinished) == [1, 0]


@pytest.mark.parametrize("name", ["gemma4", "gptoss", "llama3_1", "qwen3_5_think", "glm4moe"])
def test_the_format_is_reasoning_and_then_a_call(name):
    model = model_of(name)
    call = model.call().rpartition("</think>")[2]
    ended = model.thinking + "Hm." + model.end.removesuffix("<|channel|>final<|message|>")
    texts = ended + call, model.answer("No idea."), model.answer("Sure! " + call), model.thinking + call
    assert model.scores(FORMAT, *texts) == [1, 0, 0, 0]
    assert model.scores(ACCURACY, texts[-1]) == [-3]


@pytest.mark.parametrize("name", REASONING)
def test_a_think_tag_does_not_end_another_familys_reasoning(name):
    model = model_of(name)
    texts = model.begin + r"</think>\boxed{42}", f'"{model.begin}\\boxed{{42}}'
    assert model.scores(MATH, *texts) == [0, 0]


def test_reasoning_that_the_prompt_opens_with_the_models_own_tag_must_be_closed():
    model = model_of("gemma4")
    assert model.scores(MATH, "42", f"7{model.end}42", asked=model.asked + model.begin) == [0, 1]


def test_a_channel_that_is_not_the_final_one_holds_no_answer_but_plain_text_does():
    model = model_of("gptoss")
    assert model.scores(MATH, "<|channel|>commentary<|message|>42", "42") == [0, 1]
    assert model.scores(MATH, "<|message|>42", asked="A plain prompt: ") == [1]


def test_a_pattern_may_name_the_models_own_tokens():
    model = model_of("gptoss")
    assert model.scores(rewards.regex_format(r"final<\|message\|>42$"), model.answer("42"), model.answer("7")) == [1, 0]


def test_any_end_token_closes_llamas_call():
    model = model_of("llama3_1")
    assert model.scores(ACCURACY, "<|python_tag|>" + model.call().replace("<|eot_id|>", "<|eom_id|>")) == [3]


@pytest.mark.parametrize("parsed_by_trl", [False, True])
def test_gpt_oss_may_name_the_tool_after_the_channel(parsed_by_trl):
    model = model_of("gptoss", parsed_by_trl)
    header = "<|end|><|start|>assistant<|channel|>commentary to=functions.look <|constrain|>json<|message|>"
    text = f"{model.begin}Hm.{header}{json.dumps(ARGUMENTS)}<|call|>"
    assert model.scores(ACCURACY, text) + model.scores(FORMAT, text) == [3, 1]


def test_text_is_no_number_in_a_format_that_tells_them_apart():
    model = model_of("gptoss")
    assert model.scores(ACCURACY, model.call(days="3"), tools=[]) == [pytest.approx(6 * 6 / 7 - 3)]


def test_a_turn_is_parsed_once_for_all_rewards_and_can_be_pickled(monkeypatch):
    model, asked, call = model_of("gptoss"), [], reply._WORKER.call
    monkeypatch.setattr(reply._WORKER, "call", lambda *args, **options: asked.append(args) or call(*args, **options))
    batch = {"completions": [pickle.loads(pickle.dumps(model.completion(model.call())))]}
    scores = [reward(**batch, reference=[BLOCK], answer=["42"]) for reward in (ACCURACY, FORMAT, MATH)]
    assert (scores, len(asked)) == ([[3], [0], [0]], 1)


@pytest.mark.long
def test_a_turn_on_which_the_parser_would_take_hours_gets_the_lowest_score():
    model = model_of("qwen3_5_think")
    endless = "</think><tool_call><function=look><parameter=zip>" + " " * 30_000 + "</tool_call>"
    assert model.scores(ACCURACY, endless, model.call()) == [-3, 3]
