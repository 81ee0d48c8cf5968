"""The controller and its warnings, on rewards alone."""

import json
import math

import pytest
import torch

from tests.estimators.rows import SIGNED
from trl_multiadv.estimators.explain import explain
from trl_multiadv.estimators.registry import resolve_estimator
from trl_multiadv.targets.bounds import Target
from trl_multiadv.targets.controller import HASTE, TargetWeights
from trl_multiadv.targets.warnings import TargetWarnings

NAMES = ["main", "a", "b"]


class Controller:
    def __init__(self, estimator="gdpo", **targets):
        by_column = {NAMES.index(name): Target(**bounds) for name, bounds in targets.items()}
        self.targets = {NAMES[column]: target for column, target in by_column.items()}
        self.policy = TargetWeights(by_column, NAMES, resolve_estimator(estimator))
        self.watch, self.warnings = TargetWarnings(by_column, NAMES), []

    def step(self, rewards, base=(1, 1, 1)):
        rounds = [torch.as_tensor(rewards, dtype=torch.float32)]
        self.policy.observe(rounds, self.targets)
        self.warnings += self.watch.observe(rounds, self.targets, self.policy.multipliers)
        return self.policy.weights(torch.tensor(base, dtype=torch.float64))

    def finish(self):
        return self.warnings + self.watch.finish(self.targets, self.policy.multipliers)


def group(a, b=(0, 0, 0, 0), main=(0, 1, 0, 1)):
    return [list(zip(main, a, b, strict=True))]


def test_the_first_weight_by_hand():
    # Mean 2 and variance 1. The aim is 3 plus √(1 / 40), so u = 1.158 / √(1 + 1.158²) = 0.757, and λ = 0.025 + 3u.
    weights = Controller(a={"at_least": 3}).step(group([1, 3, 1, 3]), base=(2, 1, -1))
    assert weights.tolist() == pytest.approx([2, 3 * 2.2956, -1], abs=1e-3)


@pytest.mark.parametrize("bounds", [{"at_least": 1}, {"at_most": 3}, {"at_least": 1, "at_most": 3}])
def test_a_target_that_is_met_has_no_weight(bounds):
    controller = Controller(a=bounds)
    assert [controller.step(group([1, 3, 1, 3]))[1] for _ in range(30)] == [0] * 30
    assert (controller.policy.prices(torch.ones(3)), controller.finish()) == ({"a": 0}, [])


def test_a_constant_reward_that_equals_its_bound_is_met():
    controller = Controller(a={"at_least": 0.7}, b={"at_most": 0.1})
    assert controller.step(group([0.7] * 4, [0.1] * 4)).tolist() == [1, 0, 0]
    assert controller.finish() == []


def test_a_band_pushes_from_either_side_and_missing_values_are_left_out():
    signs = [
        Controller(a={"at_least": 4, "at_most": 6}).step(group([low, low + 1, math.nan, math.nan]))[1].sign()
        for low in (1, 4.5, 8)
    ]
    assert signs == [1, 0, -1]


@pytest.mark.parametrize("estimator", SIGNED)
def test_units_do_not_matter(estimator):
    rewards = torch.rand(5, 4, 4, 3, generator=torch.Generator().manual_seed(0))
    results = []
    for unit, shift in ((1, 0), (1000, 50)):
        controller = Controller(estimator, a={"at_most": 0.3 * unit + shift})
        for batch in rewards * torch.tensor([1, unit, 1]) + torch.tensor([0, shift, 0]):
            weights = controller.step(batch)
        results.append(explain(batch, resolve_estimator(estimator), weights).contributions)
    assert results[0][..., 1].abs().sum() > results[0][..., 0].abs().sum()
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_without_groups_the_unit_is_the_spread_of_the_batch():
    rewards = [[row] for row in group([1, 3, 1, 3], main=[0, 100, 0, 100])[0]]
    weights = Controller("reinforce_plus_plus", a={"at_least": 3}).step(rewards)
    assert weights[1].item() == pytest.approx(50 * 2.2956, abs=0.01)


# gd2po drops the completions on which the two conflict, whatever their weights.
@pytest.mark.parametrize("estimator", [name for name in SIGNED if name != "gd2po"])
@pytest.mark.parametrize("has_main", [True, False])
def test_a_simple_policy_ends_on_its_target(estimator, has_main):
    """The policy is one probability. Acting always pays, and costs 200 against a budget of 60."""
    torch.manual_seed(0)
    logit = torch.zeros((), requires_grad=True)
    optimizer, controller = torch.optim.Adam([logit], 0.05), Controller(estimator, a={"at_most": 60})
    chances = []
    for _ in range(120):
        policy = torch.distributions.Bernoulli(logits=logit)
        acts = policy.sample((16, 4))
        rewards = acts[..., None] * torch.tensor([1.0, 200, 0]) + torch.rand(16, 4, 3) * torch.tensor([1.0, 0, 0])
        weights = controller.step(rewards, base=(has_main, 1, 0))
        optimizer.zero_grad()
        (-explain(rewards, resolve_estimator(estimator), weights).advantages * policy.log_prob(acts)).mean().backward()
        optimizer.step()
        chances.append(logit.sigmoid().item())
    assert (0.25 if has_main else 0.1) < sum(chances[-30:]) / 30 < 0.32
    assert controller.finish() == []


@pytest.mark.parametrize(
    ("targets", "batch", "during", "words"),
    [
        (
            {"a": {"at_least": 9}},
            group([1, 3, 1, 3]),
            100,
            "'a' (at least 9) is out of reach of this run: its mean came to 2",
        ),
        ({"a": {"at_least": 9}}, group([2, 2, 2, 2]), 20, "is missed, at 2, and its reward has not varied"),
        ({"a": {"at_least": 9}}, group([math.nan] * 4), 20, "its reward is always missing"),
        (
            {"a": {"at_least": 9}, "b": {"at_most": 0}},
            group([1, 3, 1, 3], [2, 5, 2, 6]),
            100,
            "The targets 'a' (at least 9) and 'b' (at most 0) conflict",
        ),
    ],
)
def test_a_hopeless_target_gets_one_warning_in_a_long_run_or_at_the_end_of_a_short_one(targets, batch, during, words):
    short, long = Controller(**targets), Controller(**targets)
    for _ in range(5):
        short.step(batch)
    for _ in range(during):
        long.step(batch)
    assert (short.warnings, len(long.warnings)) == ([], 1)
    for _ in range(50):
        long.step(batch)
    for controller in (short, long):
        (warning,) = controller.finish()
        assert words in warning


def test_two_missed_targets_that_agree_are_not_called_a_conflict():
    controller = Controller(a={"at_least": 9}, b={"at_least": 9})
    controller.step(group([1, 3, 1, 3], [2, 5, 2, 6]))
    assert ["out of reach" in warning for warning in controller.finish()] == [True, True]


def test_the_state_goes_through_json():
    first, second = (Controller("rloo", a={"at_least": 9}) for _ in range(2))
    first.step(group([1, 3, 1, 4]))
    for source, copy in ((first.policy, second.policy), (first.watch, second.watch)):
        copy.load_state_dict(json.loads(json.dumps(source.state_dict(), allow_nan=False)))
    assert torch.equal(first.step(group([0, 5, 1, 3])), second.step(group([0, 5, 1, 3])))
    assert first.finish() == second.finish() != []


@pytest.mark.parametrize("estimator", ["gdpo", "reward_sum"])
@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("spoilt", [group([1e9, 3, 1, 3]), group([1, 3, 1, 3], main=[-1e9, 1, 0, 1])])
def test_one_outlier_is_forgotten_within_two_batches(estimator, at, spoilt):
    clean, other = (Controller(estimator, a={"at_most": 1}) for _ in range(2))
    for step in range(at + 3):
        expected, weights = clean.step(group([1, 3, 1, 3])), other.step(spoilt if step == at else group([1, 3, 1, 3]))
    assert weights.tolist() == pytest.approx(expected.tolist(), rel=0.02)


def test_a_huge_bound_is_simply_met():
    assert Controller(a={"at_most": 1e300}).step(group([1, 3, 1, 3]))[1] == 0


def test_a_loosened_target_stops_pushing_after_a_resume():
    tight, loose = Controller(a={"at_most": 0}), Controller(a={"at_most": 6})
    assert [tight.step(group([1, 3, 1, 3]))[1] for _ in range(150)][-1] == -20
    loose.policy.load_state_dict(tight.policy.state_dict())
    assert [loose.step(group([1, 3, 1, 3]))[1] for _ in range(3)] == pytest.approx([0, 0, 0], abs=0.1)


def test_a_small_miss_that_lasts_is_integrated_faster():
    controller = Controller(a={"at_most": 1.9})
    weights = torch.stack([controller.step(group([1, 3, 1, 3]))[1] for _ in range(10)])
    assert weights.diff()[-1] / weights.diff()[0] == pytest.approx((1 + 8 * HASTE) / (1 + 2 * HASTE))


def test_a_run_that_was_still_improving_is_told_its_best_batch():
    controller = Controller(a={"at_least": 9})
    for low in range(6):
        controller.step(group([low, low + 2] * 2))
    assert "came to 6 in the best batch" in controller.finish()[0]
