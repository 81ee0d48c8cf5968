"""The trainer under `use_vllm`, with a stand-in for TRL's client of the engine."""

import json

import pytest
import torch
from trl import GRPOConfig, GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration
from trl.trainer import grpo_trainer

from tests.trainer.helpers import logged, trained, weights_of
from trl_multiadv.recipe import run_recipe

HAS_CANDIDATES = "return_sampling_mask" in VLLMGeneration.__init__.__code__.co_varnames


@pytest.fixture
def engines(monkeypatch):
    made = []

    class Engine:
        def __init__(self, **options):
            self.__dict__.update(options, calls=[], syncs=0, generator=torch.Generator().manual_seed(0))
            made.append(self)

        def sync_weights(self):
            self.syncs += 1

        def generate(self, prompts, num_generations, **_):
            self.calls.append((len(prompts), num_generations, self.temperature))
            ids = torch.randint(3, 100, (len(prompts), 4), generator=self.generator)
            logps = -4.6 + torch.rand(len(prompts), 4, 1, generator=self.generator) / 5
            return (prompts, ids.tolist(), logps.tolist(), None, *[None] * HAS_CANDIDATES)

    monkeypatch.setattr(grpo_trainer, "VLLMGeneration", Engine)
    return made


def test_the_recipe_configures_the_engine_and_scores_through_it(engines, tiny_model, tmp_path):
    rows = [{"question": f"What is {number} + 1?", "answer": number + 1} for number in range(6)]
    (tmp_path / "sums.json").write_text(json.dumps(rows))
    small = {"eval_size": 1, "num_generations": 2, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 1}
    places = {"model_name_or_path": tiny_model, "dataset_name": tmp_path / "sums.json", "output_dir": tmp_path / "run"}
    run_recipe("vllm", small | places | {"max_steps": 2, "temperature": 0.7}, quiet=True)
    (engine,) = engines
    assert (engine.mode, engine.gpu_memory_utilization, engine.max_model_length) == ("colocate", 0.3, 1024)
    held_out = [(2, 1, 0.7), (1, 1, 0.0)]  # Row by row: sampled, then greedy.
    assert engine.calls == [*held_out, (4, 2, 0.7), (4, 2, 0.7), *held_out]
    assert engine.syncs == 3


def test_the_importance_correction_gives_trls_step(engines, tiny_model, tmp_path):
    options = {"use_vllm": True, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
    stock = trained(tiny_model, tmp_path, trainer=GRPOTrainer, config=GRPOConfig, **options)
    options |= {"estimator": "reward_sum", "estimator_kwargs": {"eps": 1e-4}}
    ours = trained(tiny_model, tmp_path, **options)
    uncorrected = trained(tiny_model, tmp_path, vllm_importance_sampling_correction=False, **options)
    torch.testing.assert_close(weights_of(ours), weights_of(stock), atol=1e-6, rtol=0)
    assert (weights_of(uncorrected) - weights_of(stock)).abs().max() > 1e-4
    assert logged(ours, "fast_path/frac_rows_skipped") == [0, 0]
