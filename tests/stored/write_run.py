"""Write a tiny run into the working directory: `write_run.py RELEASE`, with that release on PYTHONPATH.

Every path is relative. The checkpoint falls between two steps that train on one batch.
"""

import re
import shutil
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import LlamaConfig, LlamaForCausalLM

REWARDS = """\
def seven(completions, **kwargs):
    return [float("7" in text) for text in completions]


def letter(completions, **kwargs):
    return [text.count("a") / 4 for text in completions]
"""
RECIPE = """\
model_name_or_path: model
output_dir: run
use_cpu: true
use_peft: true
lora_r: 2
lora_target_modules: [q_proj, v_proj]
dataset_name: rows.jsonl
prompt_format: plain
eval_size: 4
rewards:
  - {use: "own.py:seven"}
REST
num_generations: 4
per_device_train_batch_size: 8
steps_per_generation: 2
max_completion_length: 4
learning_rate: 0.02
max_steps: 8
logging_steps: 1
save_steps: 3
activation_checkpointing: false
disable_tqdm: true
"""
# For each release, its modules with `train` and with `build_recipe`, and the rest of its recipe.
RELEASES = {
    "aeee77f": (
        "training",
        "loading",
        '  - {use: "own.py:letter", scale: none, '
        "schedule: {type: curriculum, after: seven, threshold: 0.01, window: 3}}"
        "\ndynamic_sampling: true\ndynamic_sampling_reward: seven",
    ),
    "ff13252": (
        "train",
        "loading",
        '  - {use: "own.py:letter", at_least: 0.2}\nestimator: gae\nlog_reward_text: true',
    ),
    "0e9da45": (
        "train",
        "build.loading",
        '  - {use: "own.py:letter", at_most: 0.3}\nensure_targets: true\nvalidation_size: 8',
    ),
}
*modules, rest = RELEASES[sys.argv[1]]
training, loading = (import_module(f"trl_multiadv.recipe.{name}") for name in modules)
recipe_text = RECIPE.replace("REST", rest)
if sys.argv[1] == "0e9da45":  # It leaves open what later releases have defaults of their own for.
    recipe_text = re.sub(r"lora_target_modules: .*\n", "", recipe_text)

tokenizer = import_module("tests.tiny").tiny_tokenizer("0123456789+=abcdefgh")
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
torch.manual_seed(0)
config = LlamaConfig(vocab_size=len(tokenizer), pad_token_id=0, eos_token_id=1, bos_token_id=None, **sizes)
LlamaForCausalLM(config).save_pretrained("model")
tokenizer.save_pretrained("model")
Path("own.py").write_text(REWARDS)
Path("rows.jsonl").write_text("".join(f'{{"prompt": "{number}+1="}}\n' for number in range(24)))
Path("recipe.yaml").write_text(recipe_text)

# `run_recipe` would record an absolute folder.
recipe = loading.build_recipe(loading.read_settings("recipe.yaml")[0], Path())
# A finished run has deleted its snapshots, which a run that stopped at the checkpoint would still have.
with patch("trl_multiadv.trainer.ensure.snapshots.Snapshots.clear") if "ensure" in rest else nullcontext():
    training.train(recipe, recipe.load_data(), quiet=True)
for later in Path("run").glob("checkpoint-*"):
    if later.name != "checkpoint-3":
        shutil.rmtree(later)
for later in Path("run").glob("_snapshots/[0-9]*"):
    later.unlink()
Path("run/.lock").unlink()
