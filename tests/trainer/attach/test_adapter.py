"""Each test changes GRPOTrainer as a later release might."""

import pytest
from trl import GRPOTrainer

from tests.trainer.helpers import make_trainer, trained
from trl_multiadv import MultiAdvTrainer

MESSAGE = "cannot attach to TRL"


def test_a_renamed_method_stops_us_before_the_model_loads(monkeypatch, tmp_path):
    monkeypatch.delattr(GRPOTrainer, "_calculate_rewards")
    with pytest.raises(RuntimeError, match=f"{MESSAGE}.*no method _calculate_rewards"):
        make_trainer("no-such-model", tmp_path)


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("_calculate_rewards", lambda rewards: rewards.sum(-1)),
        ("_generate_and_score_completions", lambda batch: batch | {"token_advantages": batch["advantages"]}),
        ("_generate_and_score_completions", lambda batch: batch | {"advantages": batch["advantages"][:, None]}),
    ],
)
def test_another_return_value_stops_training(monkeypatch, tiny_model, tmp_path, method, change):
    original = getattr(GRPOTrainer, method)
    monkeypatch.setattr(GRPOTrainer, method, lambda *args: change(original(*args)))
    with pytest.raises(RuntimeError, match=MESSAGE):
        trained(tiny_model, tmp_path)


@pytest.mark.parametrize("method", ["_calculate_rewards", "_generate_and_score_completions"])
def test_going_around_our_override_stops_training(tiny_model, tmp_path, method):
    trainer = make_trainer(tiny_model, tmp_path)
    setattr(trainer, method, getattr(GRPOTrainer, method).__get__(trainer))
    with pytest.raises(RuntimeError, match=MESSAGE):
        trainer.train()


@pytest.mark.parametrize(
    "name", ["_entropy_bonus_enabled", "aux_loss_enabled", "_buffered_inputs", "generation_kwargs"]
)
def test_a_renamed_attribute_stops_us_at_the_start(monkeypatch, tiny_model, tmp_path, name):
    original = GRPOTrainer.__init__

    def init(self, *args, **kwargs):
        original(self, *args, **kwargs)
        delattr(self, name)

    monkeypatch.setattr(GRPOTrainer, "__init__", init)
    with pytest.raises(RuntimeError, match=f"{MESSAGE}.*no attribute {name}"):
        make_trainer(tiny_model, tmp_path)


def test_every_override_is_checked_and_there_is_no_mixin():
    overriding = [each for name, each in vars(MultiAdvTrainer).items() if hasattr(GRPOTrainer, name) and name[1] != "_"]
    assert len(overriding) > 10 and all(each.__override__ for each in overriding)
    assert MultiAdvTrainer.__bases__ == (GRPOTrainer,)
