import math

import pytest
import torch

from tests.trainer.helpers import logged, make_trainer, trained, weights_of


def spoilt(model, folder, steps, **options):
    """One weight's gradient is NaN in `steps`."""
    trainer = make_trainer(model, folder, **options)
    weight = trainer.model.model.norm.weight
    weight.register_hook(lambda gradient: gradient * (math.nan if trainer.state.global_step + 1 in steps else 1))
    return trainer


def test_a_step_without_a_finite_gradient_changes_no_weight(tiny_model, tmp_path, caplog):
    options = {"weight_decay": 0.1, "lr_scheduler_type": "constant"}
    trainer = spoilt(tiny_model, tmp_path, [2], **options)
    trainer.train()
    assert math.isnan(logged(trainer, "grad_norm")[1]) and "not finite, so it was left out" in caplog.text
    assert torch.equal(weights_of(trainer), weights_of(trained(tiny_model, tmp_path, max_steps=1, **options)))


@pytest.mark.parametrize(
    ("steps", "message"), [(range(2, 99), "not finite in 10 steps in a row, up to step 11"), (range(4), "No step had")]
)
def test_a_run_that_cannot_recover_stops(tiny_model, tmp_path, steps, message):
    with pytest.raises(ValueError, match=message):
        spoilt(tiny_model, tmp_path, steps, max_steps=min(steps[-1], 20)).train()


def test_weights_that_have_overflowed_never_replace_a_checkpoint(tiny_model, tmp_path):
    trainer = make_trainer(tiny_model, tmp_path, save_strategy="steps", save_steps=1, save_total_limit=1)

    def overflow(*_):
        trainer.model.model.norm.weight.data[0] *= math.inf if trainer.state.global_step else 1

    trainer.create_optimizer().register_step_post_hook(overflow)
    with pytest.raises(ValueError, match="not finite after step 2"):
        trainer.train()
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-1"]
