import itertools

import pytest
import torch

from trl_multiadv.estimators.noise import Noise, explain_with_noise
from trl_multiadv.estimators.registry import resolve_estimator

RATES = {"false_positive_rate": 0.1, "false_negative_rate": 0.3}


def explain(rewards, name, noise, weights=(1.0,), **options):
    rewards = torch.as_tensor(rewards, dtype=torch.float64)
    return explain_with_noise(
        rewards, resolve_estimator(name, options), torch.tensor(weights), noise, ["judge", "other"]
    )


@pytest.mark.parametrize(
    ("correction", "expected"), [("backward", [1 / 0.6, -1 / 0.6, 0]), ("forward", [0.6, -1.4, 0])]
)
def test_hand_worked_corrections(correction, expected):
    noise = {0: Noise(**RATES, correction=correction)}
    explanation = explain([[[1, 0], [0, 3], [torch.nan, 0]]], "dr_grpo", noise, weights=(2.0, 1.0))
    assert explanation.contributions[0, :, 0].tolist() == pytest.approx(expected)
    assert explanation.contributions[0, :, 1].tolist() == pytest.approx([-1, 2, -1])
    torch.testing.assert_close(explanation.advantages, explanation.contributions.sum(-1))
    assert explanation.rewards[0, :2, 0].tolist() == [1, 0]


def test_clip_bounds_the_forward_term_too():
    noise = {0: Noise(**RATES, correction="forward")}
    assert explain([[[1], [0]]], "rloo", noise, clip=0.5).advantages[0].tolist() == pytest.approx([0.3, -0.5])


@pytest.mark.parametrize(("correction", "share"), [(None, 0.6), ("backward", 1), ("forward", 0.6)])
def test_expected_gradient_under_label_noise(correction, share):
    """One prompt that is solved with probability p = σ(θ), sampled twice. The true gradient is p (1 − p)."""
    p, expected = 0.25, 0
    for solved in itertools.product([0, 1], repeat=2):
        for labels in itertools.product([0, 1], repeat=2):
            chance = 1
            for truth, label in zip(solved, labels, strict=True):
                accepted = 0.7 if truth else 0.1
                chance *= (p if truth else 1 - p) * (accepted if label else 1 - accepted)
            noise = {0: Noise(**RATES, correction=correction)} if correction else {}
            advantages = explain([[[label] for label in labels]], "rloo", noise).advantages[0]
            expected += chance * (advantages * (torch.tensor(solved) - p)).mean().item()
    assert expected == pytest.approx(share * p * (1 - p))


def test_an_estimators_error_names_the_reward():
    with pytest.raises(ValueError, match="reward 'other' is -3"):
        explain([[[1, 0], [0, -3]]], "maxrl", {}, weights=(1.0, 1.0))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"false_positive_rate": 0.5, "false_negative_rate": 0.5}, "no better than chance"),
        ({"false_positive_rate": -0.1}, "at least 0"),
        ({"false_positives": 0.1}, "Did you mean 'false_positive_rate'"),
        ({"correction": "backwards"}, "Did you mean 'backward'"),
    ],
)
def test_bad_rates(spec, message):
    with pytest.raises(ValueError, match=message):
        Noise.parse(spec)


def test_a_graded_reward_is_refused():
    with pytest.raises(ValueError, match=r"'judge' returned 0\.5"):
        explain([[[0.5], [1]]], "rloo", {0: Noise(**RATES)})
