import json

import pytest
import torch
from datasets import Dataset
from tokenizers.processors import TemplateProcessing

from builders.tokenizer import CHAT_TEMPLATE, tiny_tokenizer
from tests.trainer.helpers import low, make_trainer
from trl_multiadv.trainer.sources.row_prompts import _joined

TEMPLATE = "{% if tools is not none %}{{ tools | tojson }}{% endif %}" + CHAT_TEMPLATE
TOOLS = {
    "a": [{"type": "function", "function": {"name": "get_tide", "description": "Tides."}}],
    "b": [{"type": "function", "function": {"name": name}} for name in ("add", "wait")],
    "c": [],
}
RENDERED = {text: (json.dumps(tools) if tools else "") + f"u:{text}<eos>a:" for text, tools in TOOLS.items()}


def build(model, folder, template=TEMPLATE, store=list, **options):
    """A trainer, and the list to which it adds each row's question and the prompt that was sampled from."""
    rows = [{"prompt": [{"role": "user", "content": text}], "tools": store(tools)} for text, tools in TOOLS.items()]
    tokenizer, seen = tiny_tokenizer(), []
    tokenizer.chat_template = template
    extra = {"processing_class": tokenizer}
    sizes = {"max_steps": 1, "num_generations": 2, "per_device_train_batch_size": 6}
    trainer = make_trainer(model, folder, [low], Dataset.from_list(rows), extra=extra, **sizes, **options)
    calculate, generate, sampled = trainer._calculate_rewards, trainer._generate_single_turn, []

    def note_prompts(prompt_ids, *args, **kwargs):
        sampled[:] = map(tokenizer.decode, prompt_ids)
        return generate(prompt_ids, *args, **kwargs)

    def note_rows(inputs, *args, **kwargs):
        seen.extend(zip((row["prompt"][0]["content"] for row in inputs), sampled, strict=True))
        return calculate(inputs, *args, **kwargs)

    trainer._generate_single_turn, trainer._calculate_rewards = note_prompts, note_rows
    return trainer, seen


@pytest.mark.parametrize("store", [list, json.dumps])
def test_each_prompt_has_its_own_tools_in_training_and_held_out_scoring(tiny_model, tmp_path, store):
    trainer, seen = build(tiny_model, tmp_path, store=store)
    trainer.train()
    assert sorted(seen) == sorted([*RENDERED.items()] * 2)
    seen.clear()
    trainer.score_held_out(trainer.train_dataset, num_generations=1, greedy=True)
    assert seen == [*RENDERED.items()]
    assert trainer.tools == []


def test_a_template_that_ignores_tools_is_refused(tiny_model, tmp_path):
    trainer, _ = build(tiny_model, tmp_path, CHAT_TEMPLATE)
    with pytest.raises(ValueError, match=r"Prompt 1 of the training data .* leaves out the tool 'get_tide'"):
        trainer.train()


def sampled_from(model, folder, rows, tokenizer):
    extra, sizes = {"processing_class": tokenizer}, {"num_generations": 2, "per_device_train_batch_size": 2 * len(rows)}
    trainer = make_trainer(model, folder, [low], Dataset.from_list(rows), extra=extra, **sizes)
    batch = trainer._generate_and_score_completions([row for row in trainer.train_dataset for _ in range(2)])
    pairs = zip(batch["prompt_ids"][::2], batch["prompt_mask"][::2], strict=True)
    return [tokenizer.decode(ids[mask.bool()]) for ids, mask in pairs]


def test_each_row_has_its_own_template_options_and_any_form_of_message(tiny_model, tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = CHAT_TEMPLATE + "{% if enable_thinking %}<think>{% endif %}"
    prompt = [{"role": role, "content": [{"type": "text", "text": "x"}]} for role in ("developer", "user")]
    rows = [{"prompt": prompt, "chat_template_kwargs": {"enable_thinking": each}} for each in (True, False)]
    assert sampled_from(tiny_model, tmp_path, rows, tokenizer) == ["s:x<eos>u:x<eos>a:<think>", "s:x<eos>u:x<eos>a:"]


def test_text_that_has_its_own_first_token_gets_no_second(tiny_model, tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.bos_token = "<unk>"
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<unk> $A", special_tokens=[("<unk>", 2)])
    assert sampled_from(tiny_model, tmp_path, [{"prompt": "<unk>a"}, {"prompt": "b"}], tokenizer) == [
        "<unk>a",
        "<unk>b",
    ]


def test_images_and_a_processors_fields_are_joined_as_in_a_batch():
    with_image = [[1, 2]], [["image"]], {"pixel_values": torch.ones(3, 2), "token_type_ids": [[0, 1]]}
    ids, images, fields = _joined([with_image, ([[3]], None, {"token_type_ids": [[0]]}), with_image])
    assert (ids, images) == ([[1, 2], [3], [1, 2]], [["image"], None, ["image"]])
    assert (fields["pixel_values"].shape, fields["token_type_ids"]) == ((6, 2), [[0, 1], [0], [0, 1]])
