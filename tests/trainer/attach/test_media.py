from pathlib import Path

import pytest
import torch
import trl
from datasets import Dataset
from transformers import AutoModelForCausalLM

from builders.tokenizer import tiny_tokenizer
from tests.trainer.helpers import low, make_trainer, prompts, trained, weights_of


@pytest.mark.parametrize(("column", "cell"), [("image", None), ("image", "python:3.11"), ("images", ["a.png"])])
def test_a_text_model_trains_as_without_the_column_and_rewards_get_it(tiny_model, tmp_path, caplog, column, cell):
    seen = []

    def reading(completion_ids, **columns):
        seen.extend(columns[column])
        return low(completion_ids)

    options = {"max_steps": 1, "dynamic_sampling": True}
    trainer = trained(tiny_model, tmp_path, [reading], prompts().add_column(column, [cell] * 16), **options)
    assert seen and all(each == cell for each in seen)
    assert torch.equal(weights_of(trainer), weights_of(trained(tiny_model, tmp_path, [low], **options)))
    assert (f"not shown the column {column!r}" in caplog.text) == (cell is not None)


def shown_for(result, model, folder):
    """What Qwen3's template shows the model of a tool's result."""
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>"]})
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen3.jinja").read_text()
    model = AutoModelForCausalLM.from_pretrained(model)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)

    def find():
        """Look up the tides."""
        return result

    def watch(completion_ids, completions, **_):
        assert completions[0][1]["content"] == result
        seen.append(tokenizer.decode(completion_ids[0]))
        return [0.0, 1.0]

    seen, chats = [], Dataset.from_dict({"prompt": [[{"role": "user", "content": "Tides?"}]]})
    options = {"max_completion_length": 300, "max_tool_calling_iterations": 1, "max_steps": 1, "num_generations": 2}
    extra = {"tools": [find], "processing_class": tokenizer}
    trainer = make_trainer(model, folder, [watch], chats, extra=extra, per_device_train_batch_size=2, **options)
    call = tokenizer.encode('<tool_call>\n{"name": "find", "arguments": {}}\n</tool_call><|im_end|>')
    model.generate = lambda input_ids, **_: torch.cat([input_ids, torch.tensor([call] * len(input_ids))], 1)
    trainer.train()
    return seen[0].partition("<tool_response>")[2].partition("</tool_response>")[0].strip()


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        (["noon", 6], "['noon', 6]"),
        ([], "[]"),
        ([{"type": "low", "at": 12}], "[{'type': 'low', 'at': 12}]"),
        ([{"type": "text", "text": "noon"}, {"type": "text", "text": "six"}], "noon\nsix"),
    ],
)
def test_the_model_sees_a_tools_list(tiny_model, tmp_path, result, shown):
    assert shown_for(result, tiny_model, tmp_path) == shown


def test_a_tools_picture_for_a_text_model_is_refused(tiny_model, tmp_path):
    with pytest.raises(ValueError, match="'find' returned a list with an image"):
        shown_for([{"type": "image", "image": "a.png"}], tiny_model, tmp_path)
