import pytest
import torch

from tests.trainer.helpers import logged, low, make_trainer, prompts, rare, trained, wide
from trl_multiadv import rewards
from trl_multiadv.runs.reward_log import read_groups

LOW = {"low": {"at_least": 0.9}}


@pytest.mark.parametrize("options", [{}, {"loss_type": "rover"}], ids=str)
def test_a_run_in_which_every_reward_has_a_target_meets_them(tiny_model, tmp_path, options):
    targets = {"low": {"at_least": 0.65}, "token_count": {"at_least": 1}}
    options = options | {"reward_targets": targets, "max_steps": 20, "ensure_targets": False}
    trainer = trained(tiny_model, tmp_path, [low, rewards.token_count()], **options)
    assert logged(trainer, "rewards/low/mean")[0] < 0.55
    assert trainer.score_held_out(prompts(), num_generations=16).rewards[..., 0].mean() > 0.62
    assert set(logged(trainer, "rewards/token_count/weight")) == {0}
    assert logged(trainer, "targets/low/met")[0] == 0 and set(logged(trainer, "targets/token_count/met")) == {1}


def test_evaluation_does_not_move_the_controller(tiny_model, tmp_path):
    trainer = trained(tiny_model, tmp_path, reward_targets=LOW)
    control = trainer._pipeline.control
    state = repr([control.state_dict(), control.controller.state_dict()])
    figures = trainer.evaluate(prompts(4))
    trainer.score_held_out(prompts(4), num_generations=2)
    assert repr([control.state_dict(), control.controller.state_dict()]) == state
    assert figures["eval_rewards/low/weight"] == logged(trainer, "rewards/low/weight")[-1] > 0
    assert figures["eval_targets/low/low"] < figures["eval_rewards/low/mean"] < figures["eval_targets/low/high"]


def test_dynamic_sampling_keeps_a_targets_groups_and_shows_the_controller_all_it_sampled(tiny_model, tmp_path):
    options = {"dynamic_sampling": True, "max_steps": 1, "per_device_train_batch_size": 32, "reward_weights": [0]}
    options |= {"ensure_targets": False}
    trainer = trained(tiny_model, tmp_path, [rare], reward_targets={"rare": {"at_most": 0.22}}, **options)
    kept = torch.tensor([group["rewards"]["rare"] for group in read_groups(tmp_path)])
    assert (kept.std(1) > 0).all() and logged(trainer, "dynamic_sampling/rounds")[0] > 1
    assert logged(trainer, "rewards/rare/mean")[0] < 0.2 < 0.25 <= kept.mean()
    assert logged(trainer, "rewards/rare/weight") == [0]


def test_a_missed_target_is_warned_of_once_and_by_no_other_warning(tiny_model, tmp_path, caplog):
    def flat(completions, **_):
        return [0.0] * len(completions)

    targets = {"flat": {"at_least": 1}, "wide": {"at_least": 100}}
    options = {"max_steps": 22, "learning_rate": 0, "estimator": "reward_sum", "max_completion_length": 2}
    options |= {"ensure_targets": False}
    trainer = trained(tiny_model, tmp_path, (low, wide, flat), reward_targets=targets, **options)
    _, first, second = (record.getMessage() for record in caplog.records if record.name.startswith("trl_multiadv"))
    assert "'flat' (at least 1) is missed, at 0" in first and "'wide' (at least 100) is out of reach" in second
    assert trainer.state.global_step == 22


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_targets": {"lo": {"at_least": 1}}}, "names 'lo', which is not a reward. Did you mean 'low'"),
        ({"reward_targets": {"low": {"at_least": "95%"}}}, "at_least must be a finite number, not '95%'"),
        ({"reward_targets": {"low": {"at_most": True}}}, "at_most must be a finite number"),
        ({"reward_targets": {"low": {"at_most": float("nan")}}}, "at_most must be a finite number"),
        ({"reward_targets": {"low": {"atleast": 1}}}, "Did you mean 'at_least'"),
        ({"reward_targets": {"low": {}}}, "Give at_least, at_most or both"),
        ({"reward_targets": {"low": 0.9}}, "such as"),
        ({"reward_targets": ["low"]}, "reward_targets must be a mapping"),
        ({"reward_targets": {"low": {"at_least": 2, "at_most": 1}}}, r"at_least \(2\) is above at_most \(1\)"),
        ({"reward_weights": [0.5, 1]}, "its weight would be ignored"),
        ({"reward_schedules": {"low": {"type": "constant"}}}, "its schedule would be ignored"),
        ({"reward_noise": {"low": {}}, "estimator": "rloo"}, "noisy labels"),
        ({"loss_type": "pacs"}, "`reward_targets` cannot weight"),
    ],
)
def test_bad_targets_are_refused_before_the_model_loads(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        make_trainer(str(tmp_path / "no-such-model"), tmp_path, **{"reward_targets": LOW} | options)
