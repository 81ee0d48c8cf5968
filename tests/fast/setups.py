"""Train with the fast path and with TRL's, and compare the two."""

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from trl import GRPOConfig, GRPOTrainer

from builders.parity import FastTrainer, build_model, build_trainer, script_completions, watch_gradients
from tests.trainer.agents import agent, length
from trl_multiadv.fast.attention import install


def adapted(kind="llama", dtype=torch.float32, **options):
    options = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "init_lora_weights": False, **options}
    options["fan_in_fan_out"] = kind == "gpt2"
    model = get_peft_model(build_model(kind).to(dtype), LoraConfig(**options)).get_base_model()
    for name, weight in model.named_parameters():
        if name.endswith("bias") or "norm" in name:
            weight.data += torch.randn_like(weight) * 0.3
    install(model)
    return model.eval()


def count_tokens(trainer):
    """A list that gains the number of tokens in each forward pass that records gradients."""
    counts = []

    def record(module, args):
        if torch.is_grad_enabled():
            counts.append(args[0].numel())

    trainer.model.get_input_embeddings().register_forward_pre_hook(record)
    return counts


def train_both(folder, kind="llama", model_options=None, **options):
    """Stock TRL and the fast path, trained on the same completions."""
    trainers = []
    for cls in (GRPOTrainer, FastTrainer):
        trainer = script_completions(build_trainer(cls, folder, build_model(kind, **model_options or {}), **options))
        trainer.tokens = count_tokens(trainer)
        trainer.train()
        trainers.append(trainer)
    return trainers


def tool_user(cls, model, folder, **options):
    """TRL's tool loop, with scripted turns after a long prompt."""
    options |= {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "optim": "sgd", "max_grad_norm": 0}
    trainer = agent(model, folder, [length], trainer=cls, config=GRPOConfig, learning_rate=0.1, **options)
    trainer.train_dataset = Dataset.from_dict({"prompt": [[{"role": "user", "content": c * 99}] for c in "abcd"]})
    return watch_gradients(trainer)


def fallbacks(caplog):
    return [record.getMessage() for record in caplog.records if record.name.startswith("trl_multiadv.trainer.speed")]


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def assert_same_training(stock, fast, tolerance=1e-4):
    assert len(stock.gradients.steps) == stock.args.max_steps
    assert any(gradient.norm() > 0 for gradient in stock.gradients.steps)
    for expected, actual in zip(stock.gradients.steps, fast.gradients.steps, strict=True):
        assert (actual - expected).norm() <= tolerance * expected.norm()
    losses = [torch.tensor(logged(trainer, "loss")) for trainer in (fast, stock)]
    torch.testing.assert_close(*losses, atol=tolerance, rtol=tolerance)


def assert_same_metrics(stock, fast):
    """Every figure that TRL's loss logs."""
    names = {name for entry in stock.state.log_history for name in entry}
    assert "entropy" in names
    for name in names:
        if name.startswith(("entropy", "kl", "clip_ratio", "cispo", "vespo", "sampling")):
            assert logged(fast, name) == pytest.approx(logged(stock, name), rel=1e-4, abs=1e-6), name
