"""A recipe that trains the tiny model in about a second."""

import yaml

REWARDS = """
import os

def vowels(completions, **kwargs):
    return [float(any(letter in "aeiou" for letter in text)) for text in completions]

def length(completion_ids, **kwargs):
    return [float(len(ids)) for ids in completion_ids]

def digits(completions, trainer_state, **kwargs):
    if trainer_state.global_step == int(os.environ.get("FAIL_AT_STEP", -1)):
        raise RuntimeError("the machine went away")
    return [sum(map(str.isdigit, text)) / 6 for text in completions]
"""


def write_recipe(folder, model, **changes):
    (folder / "own.py").write_text(REWARDS)
    settings = {
        "model_name_or_path": model,
        "use_peft": True,
        "lora_r": 4,
        "lora_target_modules": "all-linear",
        "dataset_name": "task:arithmetic",
        "task_kwargs": {"size": 16},
        "prompt_format": "plain",
        "eval_size": 6,
        "rewards": [{"use": "own.py:vowels"}, {"use": "own.py:digits", "weight": 0.5}],
        "num_generations": 4,
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 1,
        "per_device_eval_batch_size": 24,
        "max_completion_length": 6,
        "learning_rate": 0.05,
        "max_steps": 2,
        "logging_steps": 1,
        "save_strategy": "no",
        "activation_checkpointing": False,
        "output_dir": str(folder / "run"),
        **changes,
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder / "recipe.yaml"
