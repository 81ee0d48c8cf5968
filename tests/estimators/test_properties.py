import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.estimators.rows import SIGNED
from trl_multiadv import compute_advantages, explain_advantages
from trl_multiadv.estimators.registry import ESTIMATORS

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)
shapes = st.tuples(st.integers(1, 5), st.integers(2, 6), st.integers(1, 3))
levels = st.integers(-8, 8).map(lambda value: value / 4)
complete = arrays("float64", shapes, elements=levels, fill=st.nothing()).map(torch.tensor)
with_gaps = arrays("float64", shapes, elements=levels | st.just(torch.nan), fill=st.nothing()).map(torch.tensor)

PAPER = {"std": "population", "eps": 0}
CONVEX = torch.tensor([0.5, 0.3, 0.2], dtype=torch.float64)


def random_rewards(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def test_reward_sum_has_a_larger_mean_square_than_advantage_sum():
    rewards = random_rewards(200, 8, 3)
    summed, separate = (compute_advantages(rewards, name, CONVEX, **PAPER) for name in ("reward_sum", "advantage_sum"))
    assert (summed.square().mean(1) > separate.square().mean(1)).all()


@seeded
@given(complete)
def test_dvao_is_bounded_by_reward_sum(rewards):
    weights = CONVEX[: rewards.shape[-1]] / CONVEX[: rewards.shape[-1]].sum()
    dvao, summed = (compute_advantages(rewards, name, weights, **PAPER) for name in ("dvao", "reward_sum"))
    assert (dvao.abs() <= summed.abs() + 1e-12).all()


def test_dvao_equals_reward_sum_for_perfectly_correlated_rewards():
    rewards = random_rewards(5, 8, 1) * torch.tensor([1, 3, 0.1]) + torch.tensor([0, -1, 2])
    dvao, summed = (compute_advantages(rewards, name, CONVEX, **PAPER) for name in ("dvao", "reward_sum"))
    torch.testing.assert_close(dvao, summed)


@pytest.mark.parametrize("name", ["advantage_sum", "dvao"])
def test_sensitivity_to_a_reward(name):
    rewards = random_rewards(1, 6, 3)
    jacobian = torch.autograd.functional.jacobian(lambda r: compute_advantages(r, name, CONVEX, **PAPER), rewards)
    own = torch.stack([jacobian[0, j, 0, j] for j in range(6)])

    std = rewards[0].std(0, correction=0)
    z = (rewards[0] - rewards[0].mean(0)) / std
    if name == "advantage_sum":
        expected = CONVEX / std * (1 - 1 / 6 - z**2 / 6)
    else:
        effective = CONVEX * std / (CONVEX * std).sum()
        expected = effective / std * (1 - 1 / 6 - (effective * z).sum(-1, keepdim=True) * z / 6)
    torch.testing.assert_close(own, expected)


@pytest.mark.parametrize(("name", "counts"), [("reward_sum", [2, 4, 7]), ("advantage_sum", [3, 6, 14])])
def test_number_of_distinct_advantage_groups(name, counts):
    def count(size):
        rewards = torch.tensor(list(itertools.product([0.0, 1.0], repeat=2 * size))).view(-1, size, 2)
        return len({tuple(row) for row in compute_advantages(rewards, name).sort().values.round(decimals=3).tolist()})

    assert [count(size) for size in (2, 3, 4)] == counts


@pytest.mark.parametrize("name", ["advantage_sum", "gdpo", "decoupled_shrinkage", "dara", "gd2po"])
@seeded
@given(with_gaps, st.sampled_from([1e-3, 7.0, 1e4]))
def test_rescaling_one_reward_changes_nothing(name, rewards, factor):
    scaled = rewards.clone()
    scaled[..., 0] *= factor
    torch.testing.assert_close(compute_advantages(scaled, name, eps=0), compute_advantages(rewards, name, eps=0))


@pytest.mark.parametrize("name", SIGNED)
@seeded
@given(with_gaps, st.sampled_from([-3.7, 0.1, 1000.0]))
def test_shifting_one_reward_changes_nothing(name, rewards, shift):
    shifted = rewards.clone()
    shifted[..., 0] += shift
    torch.testing.assert_close(compute_advantages(shifted, name), compute_advantages(rewards, name))


@pytest.mark.parametrize("name", ESTIMATORS)
@seeded
@given(with_gaps, st.data())
def test_permuting_permutes_the_result(name, rewards, data):
    rewards = rewards + 2
    prompts, completions = (data.draw(st.permutations(range(size))) for size in rewards.shape[:2])
    expected = compute_advantages(rewards, name)[prompts][:, completions]
    torch.testing.assert_close(compute_advantages(rewards[prompts][:, completions], name), expected)


@pytest.mark.parametrize("name", ESTIMATORS)
@seeded
@given(with_gaps)
def test_contributions_add_up_and_a_missing_reward_contributes_nothing(name, rewards):
    explanation = explain_advantages(rewards + 2, name)
    torch.testing.assert_close(explanation.contributions.sum(-1), explanation.advantages)
    assert not explanation.contributions[rewards.isnan()].any()


@pytest.mark.parametrize("name", SIGNED)
def test_a_negative_weight_negates_its_reward_and_a_zero_removes_it(name):
    rewards = (random_rewards(12, 4, 3) < torch.tensor([0.3, 0.1, 0.5])).double()
    expected = compute_advantages(rewards[..., :2] * torch.tensor([1, -1]), name, [1, 2])
    torch.testing.assert_close(compute_advantages(rewards, name, [1, -2, 0]), expected)


@pytest.mark.parametrize(
    ("name", "plain"), [("advantage_sum", "reward_sum"), ("dvao", "reward_sum"), ("dara", "gdpo"), ("gd2po", "gdpo")]
)
@seeded
@given(with_gaps)
def test_one_reward_reduces_to_the_plain_estimator(name, plain, rewards):
    single = rewards[..., :1]
    torch.testing.assert_close(compute_advantages(single, name), compute_advantages(single, plain))


@pytest.mark.parametrize(
    ("name", "options", "unbiased"),
    [
        ("rloo", {}, True),
        ("shrinkage", {}, True),
        ("decoupled_shrinkage", {"scale": "none"}, True),
        ("dr_grpo", {}, False),
        ("reward_sum", {}, False),
    ],
)
def test_expected_gradient_on_an_enumerable_policy(name, options, unbiased):
    """Three prompts with two actions each, sampled twice: all 64 batches, weighted by their probability."""
    table, weights, prompts = random_rewards(3, 2, 2), torch.tensor([1.0, 0.5]).double(), torch.arange(3)[:, None]
    logits = torch.tensor([[0.3, -0.2], [1.0, 0.0], [-0.5, 0.4]], dtype=torch.float64, requires_grad=True)
    (true,) = torch.autograd.grad((logits.softmax(-1) * (table @ weights)).sum() / 3, logits)

    surrogate = 0
    for batch in itertools.product(range(2), repeat=6):
        actions = torch.tensor(batch).view(3, 2)
        log_probs = logits.log_softmax(-1)[prompts, actions]
        advantages = compute_advantages(table[prompts, actions], name, weights, **options)
        surrogate += log_probs.sum().exp().detach() * (advantages * log_probs).mean()
    (expected,) = torch.autograd.grad(surrogate, logits)
    assert torch.allclose(expected, true, atol=1e-12) == unbiased
