import pytest
import torch

from tests.trainer.helpers import Recorder, completions_in, logged, low, reward_matrix, trained, wide
from trl_multiadv import compute_advantages
from trl_multiadv.schedules import WeightSchedules, parse_schedule

NAMES = ["correct", "short"]


@pytest.mark.parametrize(
    ("spec", "factors"),
    [
        ({"type": "constant", "value": "5e-1"}, [0.5] * 6),
        ({"type": "linear", "end_step": 4}, [0, 0.25, 0.5, 0.75, 1, 1]),
        ({"type": "linear", "start": 2, "end": 1, "start_step": 2, "end_step": 4}, [2, 2, 2, 1.5, 1, 1]),
        ({"type": "stepwise", "steps": {"4": 0, 2: 0.5}}, [1, 1, 0.5, 0.5, 0, 0]),
    ],
)
def test_factors(spec, factors):
    assert [parse_schedule(spec, "short", NAMES).factor(step) for step in range(6)] == factors


def test_a_curriculum_waits_for_the_running_mean_and_then_stays_in():
    spec = {"type": "curriculum", "after": "correct", "threshold": 0.5, "window": 2}
    schedules = WeightSchedules({1: parse_schedule(spec, "short", NAMES)}, NAMES)
    weights = []
    for mean in [0.75, 0, torch.nan, 0.25, 0.75, 0, 0]:
        schedules.observe([torch.tensor([[mean, 9.0], [torch.nan, 9.0]])])
        weights.append(schedules.weights(torch.tensor([1.0, 3.0]), step=0)[1].item())
    assert weights == [0, 0, 0, 0, 3, 3, 3]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("linear", "a mapping with a 'type'"),
        ({"type": "liner"}, "Did you mean 'linear'"),
        ({"type": "linear"}, "'end_step' is required"),
        ({"type": "linear", "end_stp": 3}, "Did you mean 'end_step'"),
        ({"type": "linear", "start_step": 3, "end_step": 3}, "at least 4"),
        ({"type": "stepwise", "steps": [1, 2]}, "must map steps to factors"),
        ({"type": "stepwise", "steps": {0.5: 1}}, "whole number"),
        ({"type": "curriculum", "after": "short", "threshold": 1}, "another reward"),
    ],
)
def test_bad_schedules(spec, message):
    with pytest.raises(ValueError, match=message):
        parse_schedule(spec, "short", NAMES)


def test_scheduled_weights_reach_the_advantages_and_the_logs(tiny_model, tmp_path):
    options = {"reward_weights": [1.0, 4.0], "reward_schedules": {"wide": {"type": "linear", "end_step": 2}}}
    trainer = trained(tiny_model, tmp_path, trainer=Recorder, max_steps=3, **options)
    assert logged(trainer, "rewards/wide/weight") == [0, 2, 4]
    for batch, weight, total in zip(trainer.batches, [0, 2, 4], logged(trainer, "reward"), strict=True):
        rewards = reward_matrix((low, wide), completions_in(batch))
        expected = compute_advantages(rewards.view(4, 4, 2), "gdpo", [1, weight])
        torch.testing.assert_close(batch["advantages"], expected.flatten())
        assert total == pytest.approx((rewards[:, 0] + weight * rewards[:, 1]).mean().item())
