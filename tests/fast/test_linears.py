import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch import nn

from trl_multiadv.fast import onednn
from trl_multiadv.fast.linears import lean_linears


def adapted(dtype=torch.float32, **options):
    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=12, target_modules=["0", "1"], init_lora_weights=False, **options)
    return get_peft_model(nn.Sequential(nn.Linear(8, 48), nn.Linear(48, 5)).to(dtype), config)


@pytest.mark.parametrize("options", [{}, {"use_rslora": True}, {"use_dora": True}, {"lora_dropout": 0.5}], ids=str)
@pytest.mark.parametrize("rows", [3, 40])
@torch.no_grad()
def test_outputs_equal_pefts(options, rows, monkeypatch):
    monkeypatch.setattr(onednn, "SMALL", 0)
    model, inputs = adapted(**options), torch.randn(rows, 1, 8)
    torch.manual_seed(1)
    expected = model(inputs)
    torch.manual_seed(1)
    with lean_linears(model):
        torch.testing.assert_close(model(inputs), expected)


def test_float32_adapters_on_bfloat16_weights():
    model, inputs = adapted(torch.bfloat16), torch.randn(3, 2, 8).bfloat16()
    expected = model(inputs)
    with lean_linears(model):
        torch.testing.assert_close(model(inputs), expected, atol=0.05, rtol=0.02)


def test_an_adapter_disabled_inside_the_block_is_left_out():
    model, inputs = adapted(), torch.randn(3, 8)
    with model.disable_adapter():
        expected = model(inputs)
    with lean_linears(model), model.disable_adapter():
        assert torch.equal(model(inputs), expected)


def test_layers_are_restored_after_an_error():
    model = adapted()
    with pytest.raises(KeyboardInterrupt), lean_linears(model):
        assert any("forward" in vars(module) for module in model.modules())
        raise KeyboardInterrupt
    assert not any("forward" in vars(module) for module in model.modules())
