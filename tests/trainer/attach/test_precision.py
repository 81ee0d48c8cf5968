import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from tests.trainer.helpers import logged, make_trainer, prompts, weights_of

CONTINUOUS = {
    "use_transformers_continuous_batching": True,
    "transformers_continuous_batching_config": {"num_blocks": 32, "max_batch_tokens": 64},
}


@pytest.fixture
def quantized(tiny_model):
    """TRL goes by this flag alone. `make test-vllm` trains through bitsandbytes."""
    model = AutoModelForCausalLM.from_pretrained(tiny_model, dtype=torch.bfloat16)
    model.is_loaded_in_4bit = True
    return model


def adapter_of(model):
    return torch.cat([each.detach().flatten() for name, each in model.named_parameters() if "lora_A" in name])


def test_small_updates_reach_a_qlora_adapter(quantized, tmp_path):
    lora = {"peft_config": LoraConfig(r=4, init_lora_weights=False)}
    trainer = make_trainer(quantized, tmp_path, extra=lora, bf16=True, learning_rate=1e-6, max_steps=1)
    before = adapter_of(trainer.model)
    trainer.train()
    assert (adapter_of(trainer.model) != before).float().mean() > 0.95


def test_a_trained_qlora_adapter_is_not_rounded(quantized, tmp_path):
    model = get_peft_model(quantized, LoraConfig(r=4))
    for parameter in filter(lambda each: each.requires_grad, model.parameters()):
        parameter.data += 1e-6  # A new adapter's values fit in bfloat16.
    before = adapter_of(model)
    assert torch.equal(adapter_of(make_trainer(model, tmp_path, bf16=True).model), before)


@pytest.mark.long
def test_continuous_batching_logs_no_evaluation_as_training(tiny_model, tmp_path):
    trainer = make_trainer(tiny_model, tmp_path, max_steps=1, per_device_eval_batch_size=4, **CONTINUOUS)
    trainer.score_held_out(prompts(2), num_generations=1, greedy=True)
    assert "eval_rewards/low/mean" in trainer.evaluate(prompts(2))
    assert not trainer._metrics["train"]
    trainer.train()
    assert len(logged(trainer, "rewards/low/mean")) == 1


def test_continuous_batching_leaves_the_weights_in_their_precision(tiny_model, tmp_path):
    trainer = make_trainer(tiny_model, tmp_path, bf16=True, **CONTINUOUS)
    head, rotary = trainer.model.lm_head.weight, trainer.model.model.rotary_emb
    head.grad = torch.rand_like(head)
    before = weights_of(trainer), head.grad.clone(), rotary.inv_freq.clone()
    trainer.score_held_out(prompts(2), num_generations=1)
    torch.testing.assert_close((weights_of(trainer), head.grad, rotary.inv_freq), before, atol=0, rtol=0)
