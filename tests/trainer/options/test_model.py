import pytest
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from tests.trainer.helpers import make_trainer, prompts


@pytest.mark.parametrize("beta", [0, 0.1])
def test_a_frozen_adapter_can_be_evaluated_but_not_trained(tiny_model, tmp_path, beta):
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), LoraConfig()).save_pretrained(tmp_path / "adapter")
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model), tmp_path / "adapter")
    trainer = make_trainer(model, tmp_path / "run", beta=beta)
    with pytest.raises(ValueError, match="is_trainable=True"):
        trainer.train()
    assert "eval_reward" in trainer.evaluate(prompts(2))
