"""Estimators against other implementations, plain loops and values worked out by hand."""

import json

import pytest
import torch

from tests.estimators import loops
from trl_multiadv import compute_advantages, explain_advantages
from trl_multiadv.estimators.explain import explain
from trl_multiadv.estimators.registry import ESTIMATORS, resolve_estimator

# Reward 0 has the std 1 in group 0 and 2 in group 1; reward 1 has 10 and 0.
BATCH = [[[0, 20], [1, 0], [2, 10]], [[0, 5], [2, 5], [4, 5]]]


def assert_close(actual, expected, atol=1e-4):
    torch.testing.assert_close(actual.double(), torch.as_tensor(expected).double(), atol=atol, rtol=0)


def random_rewards(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def test_reference_vectors(shared_data):
    cases = [json.loads(line) for line in (shared_data / "advantage_vectors.jsonl").read_text().splitlines()]
    assert len({name for case in cases for name in case["expected"]}) == 7
    for case in cases:
        for name, expected in case["expected"].items():
            assert_close(compute_advantages(case["rewards"], name, weights=case["weights"]), expected)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("dr_grpo", {}, [[9, -10, 1], [-2, 0, 2]]),
        ("rloo", {}, [[13.5, -15, 1.5], [-3, 0, 3]]),
        ("reward_sum", {}, [[0.94346, -1.04828, 0.10483], [-1, 0, 1]]),
        ("reward_sum", {"scale": "none"}, [[9, -10, 1], [-2, 0, 2]]),
        ("reward_sum", {"scale": "batch"}, [[1.37569, -1.52854, 0.15285], [-0.30571, 0, 0.30571]]),
        ("reward_sum", {"std": "population"}, [[1.15549, -1.28388, 0.12839], [-1.22474, 0, 1.22474]]),
        ("reward_sum", {"eps": 2}, [[0.77994, -0.86660, 0.08666], [-0.5, 0, 0.5]]),
        ("advantage_sum", {}, [[0, -1, 1], [-1, 0, 1]]),
        ("advantage_sum", {"scale": ["none", "group"]}, [[0, -1, 1], [-2, 0, 2]]),
        ("advantage_sum", {"scale": ["batch", "none"]}, [[9.34062, -10, 0.65938], [-1.31876, 0, 1.31876]]),
        ("gdpo", {}, [[0, -1.11803, 1.11803], [-1.11803, 0, 1.11803]]),
        ("dvao", {}, [[9 / 11, -10 / 11, 1 / 11], [-1, 0, 1]]),
        ("dr_grpo", {"clip": 2}, [[2, -2, 1], [-2, 0, 2]]),
        # With two prompts s = 0, so λ = 1/2. The totals are [20, 1, 12] and [5, 7, 9].
        ("shrinkage", {}, [[13.25, -10.5, 3.25], [-4.5, -2, 0.5]]),
        # The totals have the mean 9 and the variance 42.8, and 38 once each group's mean is taken out.
        ("reinforce_plus_plus", {}, [[1.68140, -1.22284, 0.45856], [-0.61142, -0.30571, 0]]),
        ("reinforce_plus_plus_baseline", {}, [[1.45999, -1.62221, 0.16222], [-0.32444, 0, 0.32444]]),
        ("maxrl", {}, [[9 / 11, -10 / 11, 1 / 11], [-2 / 7, 0, 2 / 7]]),
        # d = [1, √2], so the sums are [√2 − 1, −1, 1] and [−1, 0, 1], or [√2 − 1, −√2, 1] in the first if symmetric.
        ("dara", {}, [[0.37920, -1.17442, 1.02274], [-1.17442, -0.07584, 1.02274]]),
        ("dara", {"symmetric": True}, [[0.40728, -1.39056, 0.98327], [-0.98327, 0, 0.98327]]),
        # The first completion is dropped, which leaves [−2/3, 2/3] and [−1, 0, 1].
        ("gd2po", {}, [[0, -0.78446, 0.78446], [-1.17670, 0, 1.17670]]),
    ],
)
def test_hand_worked_advantages(name, options, expected):
    explanation = explain_advantages(BATCH, name, **options)
    assert_close(explanation.advantages, expected)
    assert_close(explanation.contributions.sum(-1), expected)


def test_contributions_show_rewards_that_cancel():
    assert_close(explain_advantages(BATCH, "advantage_sum").contributions[0], [[-1, 1], [0, -1], [1, 0]])
    assert_close(explain_advantages([[[0, 1], [1, 0]]], "dr_grpo").contributions, [[[-0.5, 0.5], [0.5, -0.5]]])


def test_clip_scales_the_contributions():
    assert_close(explain_advantages(BATCH, "dr_grpo", clip=3).contributions[0, 0], [-1 / 3, 10 / 3])


def test_dvao_reports_its_effective_weights():
    explanation = explain_advantages(BATCH, "dvao", weights=[1, -0.3])
    assert_close(explanation.effective_weights, [[0.25, -0.75], [1, 0]])


def test_shrinkage_reports_its_factor():
    assert_close(explain_advantages(BATCH, "shrinkage").shrinkage, [[0.5, 0.5], [0.5, 0.5]])
    # n = 2, G = 3: a = τ² = σ²/2 and v = σ²/3, so λ = 3/11, or 0 where the other prompt's σ² is 0.
    assert_close(explain_advantages(BATCH, "decoupled_shrinkage").shrinkage, [[3 / 11, 0], [3 / 11, 3 / 11]])


@pytest.mark.parametrize("name", ["shrinkage", "decoupled_shrinkage"])
@pytest.mark.parametrize("shape", [(2, 2, 1), (3, 4, 2), (9, 3, 3)])
def test_shrinkage_matches_a_plain_loop(name, shape):
    rewards = random_rewards(*shape) + random_rewards(shape[0], 1, shape[2], seed=1)
    weights = [1.0, -0.5, 2.0][: shape[2]]
    assert_close(compute_advantages(rewards, name, weights), getattr(loops, name)(rewards.tolist(), weights), 1e-6)


@pytest.mark.parametrize(
    ("name", "weights", "options"),
    [
        ("reinforce_plus_plus", [1, -0.5, 2], {}),
        ("reinforce_plus_plus_baseline", [1, -0.5, 2], {}),
        ("maxrl", [1, 0.5, 2], {}),
        ("dara", [1, -0.5, 2], {}),
        ("dara", [1, -0.5, 2], {"symmetric": True}),
        ("gd2po", [1, -0.5, 2], {}),
    ],
)
def test_sparse_rewards_match_a_plain_loop(name, weights, options):
    rewards = random_rewards(30, 5, 3)
    rewards[..., 1] = rewards[..., 1] < 0.2
    rewards[1:, :, 2] = 0.5  # Rare enough for the bound on DARA's boost.
    expected = getattr(loops, name)(rewards.tolist(), weights, **options)
    assert_close(compute_advantages(rewards, name, weights, **options), expected, 1e-6)


def test_reinforce_plus_plus_needs_no_group():
    assert_close(compute_advantages([[[1]], [[3]], [[None]], [[5]]], "reinforce_plus_plus"), [[-1], [0], [0], [1]])
    assert_close(compute_advantages([[[0], [0]], [[1], [1]]], "reinforce_plus_plus"), [[-0.86602] * 2, [0.86602] * 2])
    assert compute_advantages([[[3]]], "reinforce_plus_plus").tolist() == [[0]]


def test_maxrl_reads_a_missing_reward_as_its_groups_mean():
    assert_close(compute_advantages([[[-1, 2], [-1, None], [-1, 4]]], "maxrl"), [[-0.5, 0, 0.5]])


def test_shrinkage_with_missing_rewards_matches_a_plain_loop():
    rewards = (random_rewards(6, 4, 2) + 3).tolist()
    rewards[0][1][0] = None
    rewards[1][2] = [None, None]
    for row in rewards[2] + rewards[4]:
        row[1] = None
    assert_close(compute_advantages(rewards, "shrinkage", [1, 2]), loops.shrinkage(rewards, [1, 2]), 1e-6)


@pytest.mark.parametrize(("name", "options"), [("shrinkage", {}), ("decoupled_shrinkage", {"scale": "none"})])
def test_shrinkage_of_one_prompt_is_rloo(name, options):
    assert_close(compute_advantages(BATCH[:1], name, **options), [[13.5, -15, 1.5]])


def test_shrinkage_gives_a_group_of_equal_rewards_a_signal():
    assert_close(compute_advantages([[[1], [1]], [[0], [1]]], "shrinkage")[0], [0.25, 0.25])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_leading_dimensions_are_independent_batches(name):
    rewards = random_rewards(3, 5, 4, 2)
    together = explain(rewards, resolve_estimator(name), torch.tensor([1.0, 2.0])).advantages
    assert_close(together, torch.stack([compute_advantages(batch, name, [1, 2]) for batch in rewards]), 1e-12)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ESTIMATORS)
def test_cuda_bfloat16_input_stays_on_its_device(name):
    rewards = random_rewards(5, 4, 2).bfloat16()
    advantages = compute_advantages(rewards.cuda(), name)
    assert advantages.is_cuda
    assert_close(advantages.cpu(), compute_advantages(rewards, name))
