"""Write a tiny run into the working directory: `write_run.py RELEASE`, with that release on PYTHONPATH.

Every path is relative. The checkpoint falls between two steps that train on one batch.
"""

import shutil
import sys
from importlib import import_module
from pathlib import Path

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
# For each release, its module with `train`, and the rest of its recipe.
RELEASES = {
    "aeee77f": (
        "training",
        '  - {use: "own.py:letter", scale: none, '
        "schedule: {type: curriculum, after: seven, threshold: 0.01, window: 3}}"
        "\ndynamic_sampling: true\ndynamic_sampling_reward: seven",
    ),
    "ff13252": ("train", '  - {use: "own.py:letter", at_least: 0.2}\nestimator: gae\nlog_reward_text: true'),
}
module, rest = RELEASES[sys.argv[1]]
train, loading = import_module(f"trl_multiadv.recipe.{module}").train, import_module("trl_multiadv.recipe.loading")

tokenizer = import_module("tests.tiny").tiny_tokenizer("0123456789+=abcdefgh")
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
torch.manual_seed(0)
config = LlamaConfig(vocab_size=len(tokenizer), pad_token_id=0, eos_token_id=1, bos_token_id=None, **sizes)
LlamaForCausalLM(config).save_pretrained("model")
tokenizer.save_pretrained("model")
Path("own.py").write_text(REWARDS)
Path("rows.jsonl").write_text("".join(f'{{"prompt": "{number}+1="}}\n' for number in range(24)))
Path("recipe.yaml").write_text(RECIPE.replace("REST", rest))

# `run_recipe` would record an absolute folder.
recipe = loading.build_recipe(loading.read_settings("recipe.yaml")[0], Path())
train(recipe, recipe.load_data(), quiet=True)
for step in (6, 8):
    shutil.rmtree(f"run/checkpoint-{step}")
Path("run/.lock").unlink()
