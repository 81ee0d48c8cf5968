"""What rewards see of a model that is scripted to write tags."""

import json
from copy import deepcopy

import pytest
import torch
from datasets import Dataset
from trl.chat_template_utils import add_response_schema, qwen3_chat_template

from builders.tokenizer import CHAT_TEMPLATE, tiny_tokenizer
from tests.families import tokenizer_of
from tests.trainer.agents import press
from tests.trainer.helpers import logged, make_trainer
from trl_multiadv import rewards

TAGS = ["<think>", "</think>", "<answer>", "</answer>"]
FORMAT = r"^<think>.*</think>\s*<answer>.*</answer>$"
CHAT = [{"role": "user", "content": "q"}]


def scores(model, folder, tokenizer, prompt, texts, functions, **columns):
    """Each reward of two scripted completions, which must be the same in training and in held-out scoring."""
    data = Dataset.from_dict({"prompt": [prompt], "answer": ["5"], **columns})
    options = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 64, "max_steps": 1}
    trainer = make_trainer(model, folder, functions, data, extra={"processing_class": tokenizer}, **options)
    trainer.model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    ids = tokenizer([text + tokenizer.eos_token for text in texts], padding=True, padding_side="right").input_ids
    trainer.model.generate = lambda input_ids, **_: torch.cat([input_ids, torch.tensor(ids)], dim=1)
    trainer.train()
    held_out = trainer.score_held_out(data, num_generations=2)
    table = held_out.rewards[0].T
    assert [logged(trainer, f"rewards/{name}/mean")[0] for name in held_out.names] == table.mean(1).tolist()
    return table.tolist()


def special(tokenizer):
    tokenizer.add_tokens(TAGS, special_tokens=True)
    return tokenizer


@pytest.mark.parametrize("prompt", ["q", CHAT], ids=["plain", "chat"])
def test_built_in_rewards_see_special_tags_and_a_users_sees_trls_text(prompt, tiny_model, tmp_path):
    form, seen = rewards.regex_format(FORMAT), []

    def own(completions, **_):
        seen.append(deepcopy(completions))
        return [1.0] * len(completions)

    def hands_on(completions, **_):
        return form(completions=[each if isinstance(each, str) else each[0]["content"] for each in completions])

    def edits(completions, **batch):
        if prompt == "q":
            return form(completions=[f"<think></think><answer>{each}</answer>" for each in completions], **batch)
        for (turn,) in completions:
            turn["content"] = f"<think></think><answer>{turn['content']}</answer>"
        return form(completions=completions, **batch)

    texts = ["<think>x</think><answer>5</answer>", "<think>5"]
    functions = [form, rewards.math_accuracy(), rewards.only_if(own, form), hands_on, edits]
    assert scores(tiny_model, tmp_path, special(tiny_tokenizer()), prompt, texts, functions) == [[1, 0]] * 4 + [[1, 1]]
    stripped = [text if prompt == "q" else [{"role": "assistant", "content": text}] for text in ("x5", "5")]
    assert seen == [stripped] * 2


@pytest.mark.parametrize("kind", ["ordinary", "special", "parsed"])
def test_a_think_that_the_chat_template_opens_must_be_closed(kind, tiny_model, tmp_path):
    tokenizer = special(tiny_tokenizer()) if kind == "special" else tiny_tokenizer()
    tokenizer.chat_template = CHAT_TEMPLATE.replace("%}a:", "%}a:<think>{{ '\\n' }}")
    if kind == "parsed":
        tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
        tokenizer.chat_template = qwen3_chat_template
        add_response_schema(tokenizer)
        tokenizer.chat_template += "{{ '<think>\\n' if add_generation_prompt }}"
    texts = ["So.\n</think>\n\\boxed{5}", r"Maybe \boxed{5}, but"]
    functions = [rewards.math_accuracy(), rewards.regex_format("^<think>.*</think>")]
    assert scores(tiny_model, tmp_path, tokenizer, CHAT, texts, functions) == [[1, 0], [1, 0]]


def test_a_models_own_call_scores_with_its_rows_tools_and_a_users_reward_gets_trls_text(tiny_model, tmp_path):
    (tokenizer, _), seen = tokenizer_of("llama3_1"), []
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tools = json.dumps([{"type": "function", "function": {"name": "f", "parameters": schema}}])

    def own(completions, **_):
        seen.append(deepcopy(completions))
        return [1.0] * len(completions)

    texts = ['{"name": "f", "parameters": {"n": "3"}}', "No idea."]
    row = {"tools": [tools], "reference": ['[{"name": "f", "arguments": {"n": 3}}]']}
    assert scores(tiny_model, tmp_path, tokenizer, CHAT, texts, [rewards.tool_call_accuracy(), own], **row)[0] == [
        3,
        -3,
    ]
    assert seen == [[[{"role": "assistant", "content": text}] for text in texts]] * 2
    assert tokenizer.response_template is None


def test_reasoning_that_is_cut_off_after_a_tools_result_is_no_answer(tiny_model, tmp_path):
    tokenizer, _ = tokenizer_of("nemotron_3_nano")
    call = "</think><tool_call>\n<function=press>\n<parameter=key>\n01\n</parameter>\n</function>\n</tool_call>"
    turns = iter([[call, call], [r"So.</think>\boxed{5}", r"Maybe \boxed{5}, but"]])

    def generate(input_ids, **_):
        texts = [text + tokenizer.eos_token for text in next(turns)]
        return torch.cat([input_ids, torch.tensor(tokenizer(texts, padding=True, padding_side="right").input_ids)], 1)

    row = {"prompt": [CHAT], "answer": ["5"], "reference": ['[{"name": "press", "arguments": {"key": "01"}}]']}
    functions, extra = [rewards.math_accuracy(), rewards.tool_call_accuracy()], {"processing_class": tokenizer}
    options = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 400}
    data = Dataset.from_dict(row)
    trainer = make_trainer(tiny_model, tmp_path, functions, data, extra=extra | {"tools": [press]}, **options)
    trainer.model.generate = generate
    assert trainer.score_held_out(data, num_generations=2).rewards[0].T.tolist() == [[1, 0], [3, 3]]
