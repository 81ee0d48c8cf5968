import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.recipe.support import write_recipe
from trl_multiadv.recipe import evaluate_recipe, run_recipe

ROOT = Path(__file__).parents[2]


def weights(folder):
    return {name: tensor.tolist() for name, tensor in load_file(folder / "adapter_model.safetensors").items()}


def test_a_run_learns_and_its_saved_adapter_scores_the_same(tmp_path, tiny_model):
    settings = {"max_steps": 20, "lora_modules_to_save": "lm_head", "reward_weights": [0, 1], "use_cpu": True}
    results = run_recipe(write_recipe(tmp_path, tiny_model, per_device_train_batch_size=32, **settings))
    assert json.loads((tmp_path / "run/results.json").read_text()) == results
    assert results["format_version"] == 1 and list(results["before"]) == list(results["after"]) == ["vowels", "digits"]
    gain = results["after"]["digits"]["mean"] - results["before"]["digits"]["mean"]
    assert results["gain"]["digits"]["mean"] == pytest.approx(gain) and gain > 0.4

    trained, untrained = evaluate_recipe(model=tmp_path / "run"), evaluate_recipe(tmp_path / "recipe.yaml")
    assert trained["sampled"]["rewards"] == results["after"]
    assert trained["greedy"]["rewards"] == results["greedy"]["after"]
    assert untrained["sampled"]["rewards"] == results["before"]


def test_a_fully_trained_model_is_saved_and_a_second_run_keeps_the_first(tmp_path, tiny_model):
    config = write_recipe(tmp_path, tiny_model, use_peft=False, eval_greedy=False)
    first = run_recipe(config)
    second = run_recipe(config, {"eval_size": 0, "save_final_model": False})
    assert second["before"] == second["after"] == {} and not (tmp_path / "run/model.safetensors").exists()
    assert json.loads((tmp_path / "run/previous/1/results.json").read_text()) == first
    assert evaluate_recipe(model=tmp_path / "run/previous/1")["sampled"]["rewards"] == first["after"]


def test_a_killed_run_resumes_to_the_same_end(tmp_path, tiny_model, monkeypatch, capsys):
    settings = {"max_steps": 3, "save_strategy": "steps", "save_steps": 1, "use_cpu": True}
    config = write_recipe(tmp_path, tiny_model, resume_from_checkpoint=True, **settings)
    whole = run_recipe(config, {"output_dir": tmp_path / "whole"})
    with monkeypatch.context() as patch, pytest.raises(Exception, match="went away"):
        patch.setenv("FAIL_AT_STEP", "2")
        run_recipe(config)
    (tmp_path / "run/checkpoint-2/trainer_state.json").write_text('{"global_st')

    resumed = run_recipe(config)
    assert Path(resumed["resumed_from"]).name == "checkpoint-1"
    assert [resumed[key] for key in ("before", "after", "gain")] == [whole[key] for key in ("before", "after", "gain")]
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")
    assert run_recipe(config) == resumed
    assert "has already finished" in capsys.readouterr().err

    # Killed between the last checkpoint and the results: no step is left to take.
    (tmp_path / "run/results.json").unlink()
    assert run_recipe(config)["steps"] == 3
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")

    longer = run_recipe(config, {"max_steps": 4, "temperature": 0.5})
    assert (longer["steps"], longer["before"], longer["gain"]) == (4, whole["before"], {})
    assert "max_steps was 3 and is now 4" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["quickstart", "gsm8k"])
def test_bundled_recipes_run(tmp_path, tiny_model, name):
    rows = [{"question": f"{number}+1?", "answer": f"#### {number + 1}"} for number in range(8)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"dataset_name": tmp_path / "rows.jsonl"} if name == "gsm8k" else {}
    small = {"model_name_or_path": tiny_model, "max_steps": 1, "max_completion_length": 4, "eval_size": 2}
    results = run_recipe(name, {**small, **data, "output_dir": tmp_path / "run"}, quiet=True)
    assert results["steps"] == 1 and {"correct", "format"} <= set(results["after"])


@pytest.mark.gpu
def test_a_gpu_is_used_in_bfloat16(tmp_path, tiny_model):
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("needs a GPU with bfloat16")
    hardware = run_recipe(write_recipe(tmp_path, tiny_model))["hardware"]
    assert (hardware["device"], hardware["dtype"], hardware["mixed_precision"]) == ("cuda", "bfloat16", "bf16")


def launch(*command):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    arguments = [sys.executable, *torchrun, *map(str, command)]
    done = subprocess.run(arguments, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)  # Fails if both processes print.


@pytest.mark.slow
def test_two_processes_train_and_report_once(tmp_path, tiny_model):
    results = launch(ROOT / "recipes/train.py", "--config", write_recipe(tmp_path, tiny_model), "--json")
    assert (results["hardware"]["processes"], results["hardware"]["distributed_type"]) == (2, "MULTI_CPU")
    assert json.loads((tmp_path / "run/results.json").read_text()) == results


@pytest.mark.slow
def test_two_processes_compare(tmp_path, tiny_model):
    flags = ["--config", write_recipe(tmp_path, tiny_model), "--estimators", "gdpo", "dvao", "--seeds", "0", "1"]
    summary = launch("-m", "trl_multiadv", "compare", *flags, "--json")
    last = json.loads((tmp_path / "run-compare/dvao/seed-1/results.json").read_text())
    assert last["hardware"]["processes"] == 2
    assert summary["estimators"]["dvao"]["rewards"]["vowels"]["by_seed"][1] == last["after"]["vowels"]["mean"]


def test_chat_prompts_for_a_model_without_a_template_are_refused_before_it_loads(tmp_path, tiny_model):
    skipped = shutil.ignore_patterns("chat_template.*", "*.safetensors")
    model = shutil.copytree(tiny_model, tmp_path / "base", ignore=skipped)
    with pytest.raises(ValueError, match=r"has no chat template\. Set prompt_format: plain"):
        run_recipe(write_recipe(tmp_path, str(model), prompt_format="chat"))
