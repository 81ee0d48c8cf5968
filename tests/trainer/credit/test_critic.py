import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from builders.tokenizer import tiny_tokenizer
from tests.trainer.credit.test_tokens import critic_of
from tests.trainer.helpers import logged, low, make_trainer, rare, trained, weights_of
from trl_multiadv.runs.reward_log import read_groups

PPO = {"estimator": "gae", "num_generations": 1}
SAVING = {"save_strategy": "steps", "save_steps": 1}
END, A, B, X, Y, LENGTH = 1, 3, 4, 5, 6, 3


def has_a(completion_ids, **_):
    return [float(A in ids) for ids in completion_ids]


def count_b(completion_ids, **_):
    return [1000.0 * ids.count(B) for ids in completion_ids]


@torch.no_grad()
def enumerate_states(model, prompt, gamma, written=(), chance=1.0):
    """The true values after `written`, and a list of every state from there on: chance, hidden state, true values."""
    output = model(torch.tensor([[*prompt, *written]]), output_hidden_states=True)
    values, states = torch.zeros(2), []
    for token, probability in zip((END, A, B), output.logits[0, -1, [END, A, B]].softmax(-1), strict=True):
        ids = [*written, token]
        if token == END or len(ids) == LENGTH:
            values += probability * torch.tensor(has_a([ids]) + count_b([ids]))
        else:
            later, found = enumerate_states(model, prompt, gamma, ids, chance * probability)
            values, states = values + probability * gamma * later, states + found
    return values, [(torch.as_tensor(chance), output.hidden_states[-1][0, -1], values), *states]


@pytest.mark.long
def test_the_critic_learns_the_true_values_of_a_fixed_policy(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=7, pad_token_id=None, eos_token_id=END, initializer_range=0.15, **sizes)
    options = {"learning_rate": 0, "max_steps": 30, "per_device_train_batch_size": 128, "max_completion_length": LENGTH}
    options |= {
        "estimator_kwargs": {"gamma": 0.8},
        "extra": {"processing_class": tiny_tokenizer("abxy")},
        "generation_kwargs": {"suppress_tokens": [0, 2, X, Y]},
    }
    dataset = Dataset.from_dict({"prompt": ["x", "y"] * 64})
    trainer = trained(
        LlamaForCausalLM(config), tmp_path, (has_a, count_b), dataset, log_rewards=False, **PPO, **options
    )

    states = [state for prompt in (X, Y) for state in enumerate_states(trainer.model, [prompt], 0.8)[1]]
    chances, hidden, truth = map(torch.stack, zip(*states, strict=True))
    assert len(truth) == 2 * (1 + 2 + 4)
    chances = chances / chances.sum()
    error = chances @ (critic_of(trainer).values([hidden]).float() - truth).square()
    variance = chances @ (truth - chances @ truth).square()
    assert (error / variance).max() < 0.05


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"extra": {"peft_config": LoraConfig(lora_dropout=0.1)}, "critic_warmup_steps": 1}, id="lora"),
        pytest.param({"num_iterations": 2, "reward_targets": {"wide": {"at_most": 5}}}, id="reused-batch"),
    ],
)
def test_resumed_run_equals_the_uninterrupted_one(tiny_model, tmp_path, options):
    options = {"max_steps": 7, **PPO, **SAVING, **options}
    whole = trained(tiny_model, tmp_path, **options)
    log = list(read_groups(tmp_path))
    resumed = make_trainer(tiny_model, tmp_path, **options)
    resumed.train(tmp_path / "checkpoint-3")
    assert torch.equal(weights_of(resumed), weights_of(whole))
    assert list(read_groups(tmp_path)) == log


@pytest.fixture(scope="module")
def checkpoint(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    trained(tiny_model, folder, max_steps=1, **PPO, **SAVING)
    return folder / "checkpoint-1"


def test_the_saved_model_holds_nothing_of_the_critic(checkpoint):
    _, found = AutoModelForCausalLM.from_pretrained(checkpoint, output_loading_info=True)
    assert not any(found.values())


def test_a_critic_of_other_rewards_is_not_resumed(tiny_model, tmp_path, checkpoint):
    trainer = make_trainer(tiny_model, tmp_path, (rare, low), **PPO)
    trainer.train(checkpoint)
    assert logged(trainer, "critic/low/explained_variance")[-1] == pytest.approx(0, abs=1e-6)
