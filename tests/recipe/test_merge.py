import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3_5Config, Qwen3_5ForConditionalGeneration

from builders.tokenizer import tiny_tokenizer
from tests.recipe.support import write_recipe
from tests.tiny import save_tiny_model
from tests.trainer.helpers import make_trainer, trained
from trl_multiadv.cli import main
from trl_multiadv.recipe import evaluate_recipe, merge, run_recipe
from trl_multiadv.runs.completions import read_completions

IDS = torch.tensor([[5, 16, 27, 38]])


def saved_run(model, folder, lora=None, **options):
    config = LoraConfig(**{"r": 4, "target_modules": "all-linear"} | (lora or {}))
    trainer = trained(model, folder, extra={"peft_config": config}, **options)
    trainer.save_model()
    return trainer.model.eval()


def merged(run, output, *flags):
    assert main(["merge", str(run), str(output), *flags]) == 0
    return AutoModelForCausalLM.from_pretrained(output)


@pytest.mark.parametrize(
    ("lora", "stays_tied"),
    [
        ({}, True),
        ({"target_modules": ["q_proj", "embed_tokens"]}, False),
        ({"modules_to_save": ["embed_tokens"]}, False),
        ({"use_dora": True}, True),
    ],
)
def test_the_merged_model_has_the_trained_logits(tmp_path, caplog, lora, stays_tied):
    adapter = saved_run(save_tiny_model(tmp_path / "base", tie_word_embeddings=True), tmp_path / "run", lora)
    model = merged(tmp_path / "run", tmp_path / "merged")
    torch.testing.assert_close(model(IDS).logits, adapter(IDS).logits, atol=1e-5, rtol=0)
    assert model.config.tie_word_embeddings == stays_tied
    assert ("tied embeddings" in caplog.text) == ("target_modules" in lora)


def test_the_base_is_rounded_as_in_training_and_the_update_is_not(tiny_model, tmp_path):
    adapter = saved_run(tiny_model, tmp_path / "run", model_init_kwargs={"dtype": "bfloat16"})
    model = merged(tmp_path / "run", tmp_path / "merged")
    torch.testing.assert_close(model(IDS).logits, adapter.float()(IDS).logits, atol=1e-5, rtol=0)


@pytest.mark.long
def test_a_recipes_merged_model_repeats_its_held_out_completions_and_stops(tiny_model, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(tiny_model, dtype="bfloat16")
    base.config.eos_token_id = base.generation_config.eos_token_id = 2
    base.save_pretrained(shutil.copytree(tiny_model, tmp_path / "base"))
    rewards = [{"use": "regex_format", "pattern": "[a-m]"}]
    config = write_recipe(tmp_path, str(tmp_path / "base"), prompt_format="chat", use_cpu=True, rewards=rewards)
    run_recipe(config)
    assert json.loads((tmp_path / "run/generation_config.json").read_text())["eos_token_id"] == [1, 2]
    model = merged(tmp_path / "run", tmp_path / "merged")
    assert (model.dtype, model.generation_config.eos_token_id) == (torch.float32, [1, 2])
    again = evaluate_recipe(config, {"log_completions": True}, model=tmp_path / "merged")["completions_file"]
    assert list(read_completions(Path(again))) == list(read_completions(tmp_path / "run/held_out_after.jsonl"))


@pytest.mark.parametrize("adapter", ["run", "run/checkpoint-3"])
def test_a_released_run_merges(tmp_path, monkeypatch, adapter):
    monkeypatch.chdir(Path(__file__).parents[1] / "stored/ff13252")
    expected = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("model"), adapter)(IDS % 9).logits
    torch.testing.assert_close(merged(adapter, tmp_path / "merged")(IDS % 9).logits, expected, atol=1e-5, rtol=0)
    assert AutoTokenizer.from_pretrained(tmp_path / "merged").chat_template


def test_a_merge_that_differs_is_not_kept(tmp_path, monkeypatch, capsys):
    base = save_tiny_model(tmp_path / "base", tie_word_embeddings=True)
    saved_run(base, tmp_path / "run", {"target_modules": ["embed_tokens"]})
    monkeypatch.setattr(merge, "_merged", lambda adapter: adapter.merge_and_unload())
    assert main(["merge", str(tmp_path / "run"), str(tmp_path / "merged")]) == 2
    assert "is not the adapter's" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "run"]


@pytest.mark.parametrize(("rate", "status"), [(0.05, 0), (1e-6, 2)])
def test_bfloat16_is_taken_only_if_it_keeps_the_update(tiny_model, tmp_path, rate, status):
    saved_run(tiny_model, tmp_path / "run", learning_rate=rate)
    assert main(["merge", str(tmp_path / "run"), str(tmp_path / "merged"), "--dtype", "bfloat16"]) == status


def test_wrong_folders_are_named(tiny_model, tmp_path, capsys):
    adapter = Path(__file__).parents[1] / "stored/ff13252/run"
    (tmp_path / "mine").touch()
    for run, words in [(tiny_model, "needs no merging"), (tmp_path, "holds no adapter"), (adapter, "already exists")]:
        assert main(["merge", str(run), str(tmp_path)]) == 2
        assert words in capsys.readouterr().err


def test_an_adapter_for_the_text_model_alone_is_loaded_on_that(tmp_path):
    text = {"vocab_size": 104, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2, "layer_types": ["full_attention"]}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    Qwen3_5ForConditionalGeneration(Qwen3_5Config(text_config=text, vision_config=vision)).save_pretrained(
        tmp_path / "base"
    )
    config = LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    adapter = get_peft_model(AutoModelForCausalLM.from_pretrained(tmp_path / "base"), config).eval()
    adapter.save_pretrained(tmp_path / "run")
    tiny_tokenizer().save_pretrained(tmp_path / "run")
    for model in merged(tmp_path / "run", tmp_path / "merged"), make_trainer(str(tmp_path / "run"), tmp_path).model:
        torch.testing.assert_close(model(IDS).logits, adapter(IDS).logits, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target_modules": ["q_proj"]}, "does not fit its base model: 24 of its weights have no layer"),
        ({"init_lora_weights": "pissa_niter_4"}, "loading cannot repeat"),
    ],
)
def test_an_adapter_that_would_not_load_whole_is_refused(tiny_model, tmp_path, capsys, change, message):
    saved_run(tiny_model, tmp_path / "run")
    path = tmp_path / "run/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert main(["merge", str(tmp_path / "run"), str(tmp_path / "merged")]) == 2
    assert message in capsys.readouterr().err
    with pytest.raises(ValueError, match=message):
        make_trainer(str(tmp_path / "run"), tmp_path)
