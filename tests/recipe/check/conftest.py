"""Recipes for the tiny model, whose completions come from a script."""

import csv
from itertools import cycle, islice

import pytest
import torch
import yaml
from transformers import LlamaForCausalLM

from builders.tokenizer import tiny_tokenizer

TOKENIZER = tiny_tokenizer()
CATEGORIES = ["bug", "billing", "login"]
TICKETS = [
    {"prompt": f"Ticket {n}: bug, billing or login?", "answer": CATEGORIES[n % 3], "urgent": str(n % 2 == 0).lower()}
    for n in range(30)
]


@pytest.fixture
def script(monkeypatch):
    """The model writes these texts in turn. Tests replace the list's content."""
    texts = ["bug", "billing", "login", "no idea"]

    def generate(model, input_ids, generation_config, **_):
        written = [text + "<eos>" for text in islice(cycle(texts), len(input_ids))]
        ids = TOKENIZER(written, padding=True, padding_side="right", return_tensors="pt").input_ids
        return torch.cat([input_ids, ids[:, : generation_config.max_new_tokens]], 1)

    monkeypatch.setattr(LlamaForCausalLM, "generate", generate)
    return texts


@pytest.fixture
def write(tmp_path, tiny_model, script):
    def write(rewards, own="", rows=TICKETS, **changes):
        with (tmp_path / "rows.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        (tmp_path / "own.py").write_text(own)
        settings = {
            "model_name_or_path": tiny_model,
            "dataset_name": "rows.csv",
            "prompt_format": "plain",
            "rewards": [{"use": f"own.py:{each}"} if isinstance(each, str) else each for each in rewards],
            "use_fast_path": False,
            "num_generations": 4,
            "per_device_eval_batch_size": 128,
            "max_completion_length": 60,
            "output_dir": str(tmp_path / "run"),
        }
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(settings | changes))
        return tmp_path / "recipe.yaml"

    return write
