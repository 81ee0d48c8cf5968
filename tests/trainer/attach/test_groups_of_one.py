import pickle
from pathlib import Path

import pytest
import torch

from tests.trainer.helpers import Recorder, completions_in, low, make_config, make_trainer, reward_matrix, trained, wide
from trl_multiadv import compute_advantages, explain_advantages
from trl_multiadv.estimators.registry import ESTIMATORS, resolve_estimator
from trl_multiadv.runs.training_log import Curve, read_training_log
from trl_multiadv.trainer.record.advice import Advisor

ONE = {"estimator": "reinforce_plus_plus", "num_generations": 1}


def test_the_config_takes_one_and_still_makes_trls_later_checks(tmp_path):
    config = make_config(tmp_path, num_generations=1, per_device_train_batch_size=3)
    assert type(pickle.loads(pickle.dumps(config)).num_generations) is int
    with pytest.raises(ValueError, match="must be less than"):
        make_config(tmp_path, **ONE, vllm_importance_sampling_clip_min=3, vllm_importance_sampling_clip_max=2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(
            ({"estimator": name}, f"estimator='{name}' compares")
            for name, each in ESTIMATORS.items()
            if not each.groupless
        ),
        ({"estimator": "gdpo", "loss_type": "pacs"}, "loss_type='pacs' compares"),
        ({"estimator": "gdpo", "loss_type": "rover"}, "loss_type='rover' compares"),
        ({"dynamic_sampling": True}, "dynamic_sampling compares"),
        ({"per_device_train_batch_size": 1}, "this batch has only one"),
    ],
)
def test_what_needs_a_group_is_refused_before_the_model_loads(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        make_trainer("no-such-model", tmp_path, **ONE | options)


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    options = {"reward_targets": {"wide": {"at_most": -1}}, "ensure_targets": False}
    return trained(tiny_model, tmp_path_factory.mktemp("one"), trainer=Recorder, **options, **ONE)


def test_completions_are_compared_across_the_batch(run):
    batch, figures = run.batches[0], run.state.log_history[0]
    rewards = reward_matrix((low, wide), completions_in(batch))
    torch.testing.assert_close(batch["advantages"], compute_advantages(rewards[:, None, :1], ONE["estimator"])[:, 0])
    others = (rewards[:, 1].sum() - rewards[:, 1]) / 15
    torch.testing.assert_close(batch["target_advantages"][:, 0, 0].float(), (rewards[:, 1] - others) / 16)
    # The target's weight is in the other reward's units, which are its spread over the batch.
    multiplier = run._pipeline.control.controller.multipliers["wide"].recent[0]
    expected = multiplier * float(rewards[:, 0].std() / rewards[:, 1].std())
    assert figures["rewards/wide/weight"] == pytest.approx(expected, rel=1e-4) and expected < 0


def test_nothing_says_that_rewards_are_constant(run):
    assert run.state.log_history[0]["frac_reward_zero_std"] == 0
    assert not [name for name in run.state.log_history[0] if name.endswith("/constant")]
    (warning,) = run._pipeline.record.warnings.state_dict().values()
    assert "out of reach" in str(warning) and "has not varied" not in str(warning)
    log = read_training_log(Path(run.args.output_dir))
    assert log.parts[Curve("varies", "low")][0][2].sum() == 0


def advice(batches, texts=()):
    advisor, weights = Advisor(["first", "second"], resolve_estimator(ONE["estimator"])), torch.ones(2)
    explained = (explain_advantages(torch.tensor(batch)[:, None], ONE["estimator"]) for batch in batches)
    return " ".join(warning for each in explained for warning in advisor.observe(each, weights, texts))


def test_advice_takes_the_batch_for_the_group():
    assert advice([[[0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]] * 30) == ""
    assert "'second' drowns the others" in advice([[[0.0, 100.0], [1.0, 0.0]]] * 5)
    assert "constant within every batch, at about 1" in advice([[[0.0, 1.0], [1.0, 1.0]]] * 20)
    stalled = advice([[[0.0, 1.0], [1.0, 0.0]]] * 8 + [[[0.0, 1.0], [0.0, 0.0]]] * 24)
    assert "'first' has stopped varying while it is still low: it is constant in 22 of the last 24 batches" in stalled
