import copy
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from peft import LoraConfig, get_peft_model

from builders.parity import ARCHITECTURES, build_model
from tests.fast.setups import adapted
from trl_multiadv.fast import fusion, linears, onednn
from trl_multiadv.fast.attention import install
from trl_multiadv.fast.decoding import Decoder, decoder_for

IDS = torch.tensor([[3, 4, 5, 6, 7]] * 2 + [[8, 7, 6, 5, 4]])


def decoding(model, fuse):
    return decoder_for(model, IDS, IDS > 0, 2, True) if fuse else nullcontext(Decoder(model, IDS, IDS > 0, 2))


@torch.no_grad()
def logits(model, fuse):
    with linears.lean_linears(model), decoding(model, fuse) as decoder:
        for tokens in IDS.T[:2]:
            decoder.step(tokens)
        return decoder.logits.float()


def products(model, fuse, monkeypatch):
    """How many linear products each layer of the model has in one step."""
    calls, linear = [], torch.nn.functional.linear
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *a, **k: calls.append(1) or linear(*a, **k))
    with torch.no_grad(), decoding(model, fuse) as decoder:
        calls.clear()
        decoder.step(IDS[:, 0])
    return (len(calls) - 1) / model.config.num_hidden_layers


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ARCHITECTURES),
        ("qwen2", {"target_modules": ["q_proj", "v_proj", "up_proj"], "use_rslora": True}),
        ("llama", {"target_modules": ["k_proj"], "use_dora": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize("copying", [False, True])
def test_fused_logits_are_the_models_and_no_weight_changes(kind, options, copying, monkeypatch):
    monkeypatch.setattr(*(onednn, "SMALL") if copying else (fusion, "SCRATCH_BYTES"), 0)
    model = adapted(kind, **options)
    before = copy.deepcopy(model.state_dict())
    expected = model(torch.cat([IDS, IDS[:, :2]], dim=1)).logits[:, -1]
    torch.testing.assert_close(logits(model, fuse=True), expected, atol=1e-4, rtol=1e-4)
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_layers_21_products_become_4(dtype, monkeypatch):
    model = adapted(dtype=dtype)
    assert [products(model, fuse, monkeypatch) for fuse in (False, True)] == [21, 4]


@pytest.mark.skipif(not onednn.suits(torch.empty(onednn.SMALL)), reason="needs oneDNN on x86")
@pytest.mark.parametrize("lora", [False, True])
def test_layers_that_onednn_takes_are_joined_too(lora, monkeypatch):
    monkeypatch.setattr(onednn, "SMALL", 0)
    monkeypatch.setattr(onednn, "prepacked", spy := Mock(wraps=onednn.prepacked))
    install(model := adapted() if lora else build_model("llama"))
    logits(model, fuse=True)
    assert spy.call_count == 4 * model.config.num_hidden_layers + 1


def test_layers_beyond_the_scratch_limit_join_their_adapters(monkeypatch):
    monkeypatch.setattr(fusion, "SCRATCH_BYTES", (64 + 32 + 96 + 48) * 32 * 4)  # One of the two layers.
    assert products(adapted(), True, monkeypatch) == (4 + 8) / 2  # The seven own products are made in place.


@torch.no_grad()
def test_without_copying_only_the_adapters_take_memory(monkeypatch):
    model, sizes, cat = adapted(dtype=torch.bfloat16), [], torch.cat
    with fusion.observed(model) as findings:
        model(IDS)
    monkeypatch.setattr(torch, "cat", lambda parts: sizes.append(sum(map(torch.numel, parts))) or cat(parts))
    with fusion.fused(findings, copying=False):
        assert sum(sizes) == sum(each.numel() for name, each in model.named_parameters() if "lora_A" in name)


def test_adapters_with_dropout_go_on_dropping(monkeypatch):
    assert products(adapted(lora_dropout=0.1).train(), True, monkeypatch) == 21


@pytest.mark.parametrize(("autocast", "room"), [(False, 2**31), (True, 2**31), (False, 0), (True, 0)])
def test_half_precision_is_as_close_to_float32_as_before(autocast, room, monkeypatch):
    monkeypatch.setattr(fusion, "SCRATCH_BYTES", room)
    options = {"kind": "qwen2", "target_modules": ["q_proj", "v_proj", "down_proj"]}
    model = adapted(dtype=torch.float32 if autocast else torch.bfloat16, **options)
    exact = logits(copy.deepcopy(model).float(), fuse=False)
    with torch.autocast("cpu", enabled=autocast):
        plain, fused = ((logits(model, fuse) - exact).norm() for fuse in (False, True))
    assert 0 < fused < 2 * plain


@pytest.mark.parametrize("copying", [False, True])
@torch.no_grad()
def test_half_precision_keeps_an_update_too_small_to_add_to_its_weights(copying):
    model = get_peft_model(
        torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False)).bfloat16(),
        LoraConfig(r=1, lora_alpha=1, target_modules=["0"]),
    )
    layer = model.get_base_model()[0]
    layer.base_layer.weight.fill_(1.0)
    layer.lora_A["default"].weight.copy_(torch.tensor([[1.0, 0.0]]))
    layer.lora_B["default"].weight.fill_(2**-10)
    inputs = torch.tensor([[1.0, -1.0]], dtype=torch.bfloat16)
    with fusion.observed(model) as findings:
        model(inputs)
    with fusion.fused(findings, copying):
        assert "forward" in vars(layer)
        assert model(inputs).item() == 2**-10
