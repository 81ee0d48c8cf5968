"""The recipes for DAPO, GSPO, vLLM and QLoRA."""

import json
from importlib.util import find_spec

import pytest
from trl import get_quantization_config

from trl_multiadv.recipe import run_recipe
from trl_multiadv.recipe.build.loading import build_recipe, read_settings
from trl_multiadv.rewards.base import as_function


@pytest.fixture
def small(tmp_path):
    rows = [{"question": f"What is {number} + 1?", "answer": f"#### {number + 1}"} for number in range(6)]
    (tmp_path / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {
        "dataset_name": str(tmp_path / "sums.jsonl"),
        "eval_size": 1,
        "num_generations": 2,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 1,
        "steps_per_generation": 2,
        "max_completion_length": 4,
        "max_steps": 2,
        "output_dir": str(tmp_path / "run"),
    }


@pytest.mark.parametrize(("name", "figure"), [("dapo", "dynamic_sampling/rounds"), ("gspo", "rewards/short/mean")])
def test_recipe_trains(name, figure, small, tiny_model, tmp_path):
    assert run_recipe(name, small | {"model_name_or_path": tiny_model}, quiet=True)["steps"] == 2
    assert figure in json.loads((tmp_path / "run" / "trainer_state.json").read_text())["log_history"][0]


def test_dapo_has_the_soft_overlong_penalty(small):
    overlong = as_function(build_recipe(*read_settings("dapo", small)).rewards[1])
    assert overlong(completions=[""] * 3, completion_ids=[[0] * size for size in (512, 576, 640)]) == [0, -0.5, -1]


def test_qlora_options_reach_bitsandbytes(small):
    quantization = get_quantization_config(build_recipe(*read_settings("qlora", small)).model)
    assert (quantization.load_in_4bit, quantization.bnb_4bit_quant_type) == (True, "nf4")
    assert quantization.bnb_4bit_use_double_quant


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(("name", "library"), [("vllm", "vllm"), ("qlora", "bitsandbytes")])
def test_gpu_recipe_trains(name, library, small):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    # These libraries' kernels need a model of real dimensions.
    results = run_recipe(name, small | {"model_name_or_path": "HuggingFaceTB/SmolLM2-135M-Instruct"}, quiet=True)
    assert (results["steps"], results["hardware"]["device"]) == (2, "cuda")
