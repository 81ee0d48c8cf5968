import signal

import pytest
import torch

from tests.trainer.helpers import low, make_trainer, trained, weights_of
from trl_multiadv.trainer.guards import stopping


def sending(*numbers, step=2):
    def low_and_send(trainer_state, **batch):
        for number in numbers if trainer_state.global_step == step - 1 else ():
            signal.raise_signal(number)
        return low(**batch)

    return low_and_send


def saved(folder):
    return sorted(int(path.name.rpartition("-")[2]) for path in folder.glob("checkpoint-*"))


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_ends_the_step_and_the_run_resumes_to_the_same_weights(tiny_model, tmp_path, number, error):
    options = {"max_steps": 4, "gradient_accumulation_steps": 2, "enable_jit_checkpoint": True}
    handler = signal.getsignal(number)
    with pytest.raises(error) as stop:
        trained(tiny_model, tmp_path / "cut", [sending(number)], **options)
    assert getattr(stop.value, "code", 143) == 143
    assert saved(tmp_path / "cut") == [2] and signal.getsignal(number) is handler
    resumed = make_trainer(tiny_model, tmp_path / "cut", [sending()], **options)
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(weights_of(resumed), weights_of(trained(tiny_model, tmp_path / "whole", [sending()], **options)))


def test_a_second_signal_stops_at_once(tiny_model, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        trained(tiny_model, tmp_path, [sending(signal.SIGINT, signal.SIGINT)])
    assert saved(tmp_path) == []


@pytest.mark.parametrize(
    ("options", "kept"),
    [({"save_strategy": "steps"}, [3, 4]), ({"save_strategy": "steps", "save_steps": 2}, [2, 4]), ({}, [])],
)
def test_the_clock_saves_by_default_and_keeps_only_its_latest(tiny_model, tmp_path, monkeypatch, options, kept):
    monkeypatch.setattr(stopping, "SAVE_SECONDS", 0)
    trained(tiny_model, tmp_path, max_steps=4, **options)
    assert saved(tmp_path) == kept
