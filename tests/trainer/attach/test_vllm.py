"""The trainer under `use_vllm`, with a stand-in for TRL's client of the engine."""

import json

import numpy as np
import pytest
import torch
from accelerate.utils import set_seed
from trl import GRPOConfig, GRPOTrainer
from trl.trainer import grpo_trainer

from tests import vllm_stand_in
from tests.trainer.helpers import logged, make_trainer, prompts, trained, weights_of
from trl_multiadv.recipe import run_recipe
from trl_multiadv.trainer.attach import vllm_engine

colocated = vllm_stand_in.colocated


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
            return (prompts, ids.tolist(), logps.tolist(), None, *[None] * vllm_stand_in.HAS_CANDIDATES)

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
    ours_by_default = {"vllm_importance_sampling_mode": "token_truncate"}
    stock = trained(tiny_model, tmp_path, trainer=GRPOTrainer, config=GRPOConfig, **options, **ours_by_default)
    options |= {"estimator": "reward_sum", "estimator_kwargs": {"eps": 1e-4}}
    ours = trained(tiny_model, tmp_path, **options)
    uncorrected = trained(tiny_model, tmp_path, vllm_importance_sampling_correction=False, **options)
    torch.testing.assert_close(weights_of(ours), weights_of(stock), atol=1e-6, rtol=0)
    assert (weights_of(uncorrected) - weights_of(stock)).abs().max() > 1e-4
    assert logged(ours, "fast_path/frac_rows_skipped") == [0, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 20, "top_p": 0.9, "min_p": 0.01},
        {"generation_kwargs": {"top_k": 20}},
        {"generation_kwargs": {"temperature": 0.7}},
    ],
)
def test_greedy_scoring_is_greedy_whatever_training_samples_with(colocated, tiny_model, tmp_path, options):
    trainer = make_trainer(tiny_model, tmp_path, use_vllm=True, **options)
    sampled, greedy, again = (
        trainer.score_held_out(prompts(4), num_generations=1, greedy=greedy).completions
        for greedy in (False, True, False)
    )
    assert greedy == [["0000"]] * 4
    assert sampled == again != greedy


def test_the_runs_seed_decides_what_a_colocated_engine_samples(colocated, tiny_model, tmp_path):
    for seed in (1, 1, 2):
        trained(tiny_model, tmp_path, use_vllm=True, max_steps=1, seed=seed)
        colocated[-1].shutdown()
    first, same, other = (engine.ids.tolist() for engine in colocated)
    assert first == same != other


def test_the_ranks_of_one_engine_draw_alike_and_other_engines_do_not(colocated, tiny_model, tmp_path, monkeypatch):
    trainer = make_trainer(tiny_model, tmp_path, use_vllm=True, vllm_tensor_parallel_size=2)
    monkeypatch.setattr(vllm_engine, "gather_object", lambda _: [10, 11, 12, 13])

    def generate(prompts, **options):  # One of vLLM's samplers draws from torch, and the other from NumPy.
        draws.append((torch.rand(()).item(), np.random.rand()))
        return type(colocated[0]).generate(colocated[0], prompts, **options)

    draws, colocated[0].generate = [], generate
    for rank in range(4):
        monkeypatch.setattr(type(trainer.accelerator), "process_index", rank)
        set_seed(rank)
        trainer._generate_single_turn([[3]], None, {}, 1)
        assert np.random.rand() == np.random.RandomState(rank).rand()
    assert draws[0] == draws[1] != draws[2] == draws[3]


def test_the_engine_gets_weights_that_change_within_a_step(colocated, tiny_model, tmp_path):
    trainer = trained(tiny_model, tmp_path, use_vllm=True, max_steps=1)
    trainer.train()  # It starts from step 0 again.
    for _ in range(2):
        trainer.model.lm_head.weight.data += 1
        trainer.evaluate(prompts(2))
    assert (len(colocated[0].requests), colocated[0].stale) == (4, 0)
