"""Each of accelerate_configs/ trains a recipe on two real ranks."""

import json

import pytest
import torch
import yaml
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tests.trainer.distributed.launching import DEEPSPEED, finish, free_port, start
from trl_multiadv import compute_advantages
from trl_multiadv.runs.reward_log import read_groups

DDP = "MULTI_GPU" if torch.cuda.is_available() else "MULTI_CPU"
pytestmark = [pytest.mark.long, pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")]


def write_recipe(model, folder, **changes):
    recipe = {
        "model_name_or_path": model,
        "dataset_name": "task:arithmetic",
        "eval_size": 3,
        "rewards": [{"name": name, "use": f"tests.trainer.helpers:{name}"} for name in ("low", "wide")],
        "num_generations": 4,
        "per_device_train_batch_size": 3,
        "gradient_accumulation_steps": 2,
        "max_completion_length": 4,
        "learning_rate": 0.02,
        "max_steps": 2,
        "save_steps": 1,
        "output_dir": str(folder / "run"),
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe | changes))
    return folder / "recipe.yaml"


def check_run(run, model, distributed_type, lora):
    results = json.loads((run / "results.json").read_text())
    assert (results["hardware"]["processes"], results["hardware"]["distributed_type"]) == (2, distributed_type)
    assert set(results["before"]) == set(results["after"]) == {"low", "wide"}

    groups = list(read_groups(run))
    assert [group["step"] for group in groups] == [1, 1, 1, 2, 2, 2]
    rewards = [list(zip(*group["rewards"].values(), strict=True)) for group in groups[3:]]
    torch.testing.assert_close(torch.tensor([group["advantages"] for group in groups[3:]]), compute_advantages(rewards))

    base, ids = AutoModelForCausalLM.from_pretrained(model), torch.tensor([[5, 6, 7]])
    before = base(ids).logits
    loaded = PeftModel.from_pretrained(base, run) if lora else AutoModelForCausalLM.from_pretrained(run)
    assert 0.01 < (loaded(ids).logits - before).abs().max() < 10


@pytest.mark.parametrize(
    "lora", [pytest.param(True, id="lora"), pytest.param(False, id="full", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("config", "distributed_type"),
    [
        ("multi_gpu", DDP),
        pytest.param("fsdp2", "FSDP", marks=pytest.mark.slow),
        pytest.param("zero2", "DEEPSPEED", marks=DEEPSPEED),
        pytest.param("zero3", "DEEPSPEED", marks=DEEPSPEED),
    ],
)
def test_trains_and_saves_what_one_process_loads(tiny_model, tmp_path, config, distributed_type, lora):
    script = "recipes/train.py" if config == "multi_gpu" else "tests/trainer/distributed/train_anywhere.py"
    # Sharded LoRA runs take the precision that a GPU would get.
    precision = {"bf16": True, "dtype": "bfloat16"} if lora and config != "multi_gpu" else {}
    recipe = write_recipe(tiny_model, tmp_path, use_peft=lora, lora_target_modules="all-linear", **precision)
    status, output = finish(start(config, script, "--config", recipe))
    assert status == 0, output
    check_run(tmp_path / "run", tiny_model, distributed_type, lora)


@pytest.mark.parametrize(
    "config",
    [
        pytest.param("fsdp2", marks=pytest.mark.slow),
        pytest.param("zero2", marks=DEEPSPEED),
        pytest.param("zero3", marks=DEEPSPEED),
    ],
)
def test_a_gradient_that_is_not_finite_reaches_no_sharded_weight(tiny_model, tmp_path, config):
    recipe = write_recipe(tiny_model, tmp_path, max_steps=3, env={"SPOIL_STEP": 1})
    status, output = finish(start(config, "tests/trainer/distributed/train_anywhere.py", "--config", recipe))
    assert status == 0 and "not finite, so it was left out" in output, output
    assert all(each.isfinite().all() for each in AutoModelForCausalLM.from_pretrained(tmp_path / "run").parameters())


@pytest.mark.slow
def test_two_launchers_as_two_nodes(tiny_model, tmp_path):
    command, port = ("recipes/train.py", "--config", write_recipe(tiny_model, tmp_path)), free_port()
    nodes = [
        start("multi_node", *command, port=port, flags=("--num_processes", 2, "--machine_rank", r)) for r in (0, 1)
    ]
    for status, output in [finish(node) for node in nodes]:
        assert status == 0, output
    check_run(tmp_path / "run", tiny_model, DDP, lora=False)
