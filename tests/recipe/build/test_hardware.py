import pytest

from trl_multiadv.recipe.build import hardware


@pytest.mark.parametrize(
    ("device", "has_bf16", "settings", "expected"),
    [
        (None, False, {"use_peft": True}, (True, False, False, "float32", False)),
        ("cuda", True, {"use_peft": True}, (False, True, False, "bfloat16", True)),
        ("cuda", True, {}, (False, True, False, "float32", True)),
        ("cuda", False, {"use_peft": True}, (False, False, False, "float32", True)),
        ("cuda", True, {"use_peft": True, "use_cpu": True}, (True, False, False, "float32", False)),
        ("cuda", True, {"use_peft": True, "fp16": True}, (False, False, True, "float32", True)),
        ("cuda", True, {"bf16": False, "dtype": "bfloat16"}, (False, False, False, "bfloat16", True)),
        ("mps", False, {}, (False, False, False, "float32", False)),
    ],
)
def test_open_settings_suit_the_machine_and_given_ones_stay(monkeypatch, device, has_bf16, settings, expected):
    monkeypatch.setattr(hardware, "_accelerator", lambda: device)
    monkeypatch.setattr(hardware, "_has_bf16", lambda _: has_bf16)
    keys = ("use_cpu", "bf16", "fp16", "dtype", "dataloader_pin_memory")
    assert hardware.hardware_defaults(settings) == dict(zip(keys, expected, strict=True))


def test_sharding_without_a_gpu_does_not_silently_become_ddp(monkeypatch):
    monkeypatch.setattr(hardware, "_accelerator", lambda: None)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(ValueError, match="need a GPU"):
        hardware.hardware_defaults({})
    assert hardware.hardware_defaults({"use_cpu": False})["bf16"] is False
