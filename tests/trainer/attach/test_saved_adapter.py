import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.recipe.support import write_recipe
from tests.trainer.helpers import logged, low, make_config, make_trainer, prompts, trained, weights_of
from trl_multiadv import MultiAdvTrainer
from trl_multiadv.recipe import evaluate_recipe, run_recipe


@pytest.fixture(scope="module")
def saved(tiny_model, tmp_path_factory):
    """An adapter that changes the model's output, and the two merged."""
    folder = tmp_path_factory.mktemp("saved")
    torch.manual_seed(0)
    config = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config)
    model.save_pretrained(folder / "adapter")
    model.merge_and_unload().save_pretrained(folder / "merged")
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    tokenizer.chat_template = "{{ messages[0].content }}="
    for name in ("adapter", "merged"):
        tokenizer.save_pretrained(folder / name)
    return folder


def test_a_recipe_starts_where_the_merged_model_is_and_its_result_can_be_scored(saved, tiny_model, tmp_path):
    rewards = [{"use": f"tests.trainer.helpers:{name}"} for name in ("low", "wide")]
    settings = {"rewards": rewards, "prompt_format": "chat"}
    config = write_recipe(tmp_path, str(saved / "adapter"), beta=0.1, use_cpu=True, **settings)
    results = run_recipe(config)
    merged, base = (evaluate_recipe(config, model=model) for model in (saved / "merged", tiny_model))
    assert results["greedy"]["before"] == merged["greedy"]["rewards"] != base["greedy"]["rewards"]
    assert results["before"] == merged["sampled"]["rewards"] == evaluate_recipe(config)["sampled"]["rewards"]
    assert evaluate_recipe(model=tmp_path / "run")["sampled"]["rewards"] == results["after"] != results["before"]


@pytest.mark.parametrize("fast", [True, False])
def test_the_reference_is_the_adapter_as_it_was_saved_also_after_a_resume(saved, tmp_path, fast, caplog):
    options = {"beta": 0.1, "max_steps": 3, "save_strategy": "steps", "save_steps": 2, "use_fast_path": fast}
    whole = trained(str(saved / "adapter"), tmp_path, model_init_kwargs={"dtype": "float32"}, **options)
    assert logged(whole, "kl")[0] == pytest.approx(0, abs=1e-7) and logged(whole, "kl")[2] > 1e-5
    assert "ignored" not in caplog.text
    start, reference = (
        load_file(folder / "adapter_model.safetensors") for folder in (saved / "adapter", tmp_path / "checkpoint-3/ref")
    )
    torch.testing.assert_close(reference, start, atol=0, rtol=0)
    resumed = make_trainer(str(saved / "adapter"), tmp_path, **options)
    resumed.train(tmp_path / "checkpoint-2")
    assert torch.equal(weights_of(resumed), weights_of(whole))


def test_the_adapter_keeps_its_settings_and_a_given_tokenizer_wins(saved, tiny_model, tmp_path, caplog):
    tokenizer, more = AutoTokenizer.from_pretrained(tiny_model), {"peft_config": LoraConfig(r=8)}
    trainer = MultiAdvTrainer(saved / "adapter", low, make_config(tmp_path), prompts(), None, tokenizer, **more)
    assert trainer.processing_class is tokenizer and trainer.model.peft_config["default"].r == 2
    assert "its own settings" in caplog.text


def test_what_cannot_work_is_refused(saved, tmp_path):
    adapter = shutil.copytree(saved / "adapter", tmp_path / "adapter")
    with pytest.raises(ValueError, match="Set use_peft: true"):
        run_recipe(write_recipe(tmp_path, str(adapter), use_peft=False))
    (adapter / "run.json").touch()
    with pytest.raises(ValueError, match="is in output_dir"):
        run_recipe(write_recipe(tmp_path, str(adapter), output_dir=str(adapter)))
    (tmp_path / "empty").mkdir()
    settings = json.loads((adapter / "adapter_config.json").read_text())
    settings["base_model_name_or_path"] = str(tmp_path / "empty")
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    with pytest.raises(ValueError, match="empty', the base model of"):
        run_recipe(write_recipe(tmp_path, str(adapter)))
    with pytest.raises(ValueError, match="empty', the base model of"):
        make_trainer(str(adapter), tmp_path)
