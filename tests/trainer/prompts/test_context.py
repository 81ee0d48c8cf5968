import json
import shutil

import pytest
from datasets import Dataset
from transformers import AutoTokenizer, GPT2Config, LlamaConfig

from tests.recipe.support import write_recipe
from tests.trainer.helpers import make_config, trained
from trl_multiadv.recipe import run_recipe
from trl_multiadv.trainer.prompts.context import Context
from trl_multiadv.trainer.prompts.template import ChatTemplate

YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 64, "rope_theta": 1e4}
TABLE, ROTARY = GPT2Config(n_positions=64), LlamaConfig(max_position_embeddings=64)


def rows(length):
    """The template adds 5 tokens to each."""
    texts = ["a", "b" * length, "c"]
    return Dataset.from_dict({"prompt": [[{"role": "user", "content": text}] for text in texts]})


@pytest.fixture
def check(tiny_model, tmp_path):
    tokenizer, args = AutoTokenizer.from_pretrained(tiny_model), make_config(tmp_path)
    template = ChatTemplate(tokenizer, None)
    return lambda config, length: Context(config, args).check_data(
        {"training": rows(length)}, tokenizer, template, None
    )


def test_the_limit_is_exact(check):
    assert check(TABLE, 55) is check(ROTARY, 55) is None
    assert "has 61 tokens, and the model's context is 64, which leaves 3" in check(ROTARY, 56)
    with pytest.raises(ValueError, match="leaves 3 for max_completion_length=4"):
        check(TABLE, 56)
    with pytest.raises(ValueError, match=r"Prompt 2 of the training data \('bbb.* has 64 tokens"):
        check(ROTARY, 59)


def test_scaled_positions_stretch_the_context(check):
    assert check(LlamaConfig(max_position_embeddings=64, rope_parameters=YARN), 119) is None


def test_the_trainer_stops_before_its_first_step_and_a_stream_at_the_prompt(tiny_model, tmp_path):
    with pytest.raises(ValueError, match=r"Prompt 2 .* 9005 tokens"):
        trained(tiny_model, tmp_path, dataset=rows(9000))
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=r"A prompt .* 9005 tokens"):
        trained(tiny_model, tmp_path, dataset=rows(9000).to_iterable_dataset(), per_device_train_batch_size=12)


def test_a_recipe_is_refused_before_the_model_loads(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "base", ignore=shutil.ignore_patterns("*.safetensors"))
    (tmp_path / "long.jsonl").write_text(json.dumps({"prompt": "a" * 9000}))
    with pytest.raises(ValueError, match=r"Prompt 1 of the held-out data .* context is 8192"):
        run_recipe(write_recipe(tmp_path, str(model), eval_dataset_name="long.jsonl"))
