"""Whole runs on pretend GPUs. They change the process too much to share it with other tests.

python -m tests.pretend_gpu.runs FOLDER [NAME ...]
"""

import json
import os
import re
import sys
import traceback
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from accelerate.state import AcceleratorState
from peft import LoraConfig

from builders.parity import build_model, build_trainer
from tests.pretend_gpu.cuda import pretend_cuda
from tests.recipe.support import write_recipe
from tests.rewards.test_reward_model import save as save_reward_model
from tests.tiny import save_tiny_model
from tests.trainer.agents import agent, length
from tests.trainer.helpers import low, make_trainer, prompts, trained
from tests.trainer.sources.test_conversations import play
from trl_multiadv import MultiAdvTrainer, rewards
from trl_multiadv.cli import main
from trl_multiadv.fast import packing

GPU = {"use_cpu": False, "bf16": True, "gradient_checkpointing": True, "optim": "adamw_torch_fused", "max_grad_norm": 1}
TARGET = {"reward_targets": {"low": {"at_least": 0.9}}, "ensure_targets_steps": 1, "per_device_eval_batch_size": 16}


def family(folder, model, log, kind="llama", half=False, **options):
    model = build_model(kind).to(torch.bfloat16 if half else torch.float32)
    (trainer := build_trainer(MultiAdvTrainer, folder, model, **GPU | options)).train()
    assert trainer.model.device.type == "cuda" and not trainer._fast.reasons, trainer._fast.reasons


def with_options(folder, model, log, **options):
    assert trained(model, folder, **GPU | options).model.device.type == "cuda"


def steering_and_resuming(folder, model, log):
    options = GPU | TARGET | {"kl_at_most": 0.5, "save_strategy": "steps", "save_steps": 1, "num_iterations": 2}
    for checkpoint in (None, folder / "checkpoint-1"):
        (trainer := make_trainer(model, folder, extra={"peft_config": LoraConfig()}, **options)).train(checkpoint)
        assert trainer.target_method == "steering" and trainer.ensured["validation"]


def scoring_models(folder, model, log):
    name, _ = save_reward_model(folder / "reward")
    with_options(
        folder, model, log, rewards=[name, rewards.reward_model(name, name="ours"), rewards.judge(lambda _: 7)]
    )


def tools(folder, model, log):
    agent(model, folder, [length], **GPU).train()


def conversation(folder, model, log):
    play(model, folder, **GPU | {"reward_targets": {"size": {"at_most": 9}}, "ensure_targets_steps": 0})


def warm_start_and_a_kl_budget(folder, model, log):
    tasks = {"sums": {"dataset_name": "task:arithmetic"}, "chat": {"dataset_name": "task:complaints", "rewards": []}}
    options = {"dataset_name": None, "task_kwargs": None, "mixture": tasks, "kl_at_most": {"chat": 9}, "max_steps": 1}
    options |= {"eval_greedy": False, "eval_size": 4, "validation_size": 8, "ensure_targets_steps": 0, "use_peft": True}
    for source in ({"demonstration_column": "answer"}, {"teacher": model}):
        recipe = write_recipe(folder, model, warm_start=source | {"steps": 1}, **options)
        assert main(["train", "--config", str(recipe), "--output_dir", str(folder / next(iter(source)))]) in (0, 3)


def commands(folder, model, log):
    entries = [{"use": "own.py:vowels"}, {"use": "own.py:digits", "at_most": 0.5}]
    options = {"rewards": entries, "log_reward_text": True, "max_steps": 1, "eval_greedy": False, "eval_size": 4}
    recipe, run = write_recipe(folder, model, ensure_targets_steps=0, **options), folder / "run"
    for words in (
        ["check", "--config", recipe],
        ["train", "--config", recipe],
        ["eval", "--model", run],
        ["merge", run, folder / "merged"],
        ["frontier", "--config", recipe, "--vary", "digits.at_most=0.2,0.5", "--output_dir", folder / "frontier"],
        [
            "train",
            "--config",
            recipe,
            "--recorded_rollouts",
            run,
            "--reward_targets",
            "{digits: null}",
            "--output_dir",
            folder / "again",
        ],
    ):
        assert main(list(map(str, words))) in (0, 1, 3), words


def readme(folder, model, log):
    (program,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)
    program = program.replace("HuggingFaceTB/SmolLM2-135M-Instruct", model).replace("runs/short", str(folder))
    exec(program.replace("max_steps=10", "max_steps=1, ensure_targets_steps=0").replace("length=24", "length=4"), {})


def two_devices(folder, model, log, tied=False, **options):
    places = {"model.embed_tokens": 0, "model.layers.0": 0, "model.layers.1": 1, "model.norm": 1, "model.rotary_emb": 1}
    model = save_tiny_model(folder / "model", tie_word_embeddings=tied)
    trainer = trained(
        model, folder, model_init_kwargs={"device_map": places | {"lm_head": int(not tied)}}, **GPU | options
    )
    assert len({weight.device for weight in trainer.model.parameters()}) == 2


def a_missing_move_is_caught(folder, model, log):
    def forgetful(cells, sources):
        return torch.nn.functional.embedding(sources.cpu(), torch.cat(cells))[None]

    with patch.object(packing, "_packed", forgetful):
        trained(model, folder, **GPU)
    assert "same device" in str(log.faults)
    log.faults.clear()


def waits(folder, model, log):
    """The host's waits in a step of 8 tokens and in one of 24, once the self-check is over."""
    counts = []
    for tokens in (8, 24):
        options = {"generation_kwargs": {"suppress_tokens": [1]}, "max_completion_length": tokens}
        totals, trainer = [], make_trainer(model, folder, [low], prompts(), max_steps=3, **GPU | options)
        trainer.log = lambda *_, totals=totals, **__: totals.append(log.waits.total())
        trainer.train()
        counts.append(totals[2] - totals[1])
    return {"step": counts[0], "token": (counts[1] - counts[0]) / 16}


RUNS = {
    "full": family,
    "lora_bf16": partial(family, kind="qwen3", half=True, lora={}, max_completion_length=40),
    "fp16_budget": partial(family, bf16=False, fp16=True, own={"micro_batch_tokens": 40}),
    "fp32_kl": partial(family, bf16=False, beta=0.1, num_iterations=2, max_steps=2),
    **{kind: partial(family, kind=kind) for kind in ("gemma2", "lfm2", "qwen3_5_text", "granitemoehybrid")},
    "gae": partial(with_options, estimator="gae"),
    "dynamic_sampling": partial(with_options, dynamic_sampling=True),
    "pacs": partial(with_options, loss_type="pacs", rewards=[low]),
    "rover": partial(with_options, loss_type="rover", **TARGET),
    "two_devices": partial(two_devices, **TARGET),
    "two_devices_gae": partial(two_devices, tied=True, estimator="gae"),
    **{each.__name__: each for each in (steering_and_resuming, scoring_models, tools, commands, readme)},
    **{each.__name__: each for each in (conversation, warm_start_and_a_kl_budget, a_missing_move_is_caught, waits)},
}

if __name__ == "__main__":
    os.environ.pop("USE_HUB_KERNELS", None)
    root, results = Path(sys.argv[1]), {}
    tiny = save_tiny_model(root / "tiny")
    for name in sys.argv[2:] or RUNS:
        (root / name).mkdir(exist_ok=True)
        AcceleratorState._reset_state(True)
        with pretend_cuda(count=1 + name.startswith("two_devices")) as log:
            try:
                results[name] = {"result": RUNS[name](root / name, tiny, log), "faults": list(log.faults)}
            except Exception:
                results[name] = {"faults": [*log.faults, traceback.format_exc()]}
    (root / "results.json").write_text(json.dumps(results))
