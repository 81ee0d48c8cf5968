import pytest
import torch

from trl_multiadv import compute_advantages, explain_advantages
from trl_multiadv.estimators.registry import ESTIMATORS

GROUPED = [name for name in ESTIMATORS if not ESTIMATORS[name].groupless]
WITHIN_GROUP = [name for name in GROUPED if "shrinkage" not in name]
STANDARDISED = [
    "reward_sum",
    "advantage_sum",
    "gdpo",
    "dvao",
    "reinforce_plus_plus",
    "reinforce_plus_plus_baseline",
    "dara",
    "gd2po",
]


def group(*columns, dtype=None):
    rows = [[list(row) for row in zip(*columns, strict=True)]]
    return rows if dtype is None else torch.tensor(rows, dtype=dtype)


def test_there_is_no_variance_floor():
    advantages = compute_advantages(group([1, 1.00001], dtype=torch.float32), "reward_sum")
    assert advantages[0].tolist() == pytest.approx([-0.6196, 0.6196], abs=1e-4)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("value", [0.7, 1e6 + 0.1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_constant_reward_contributes_exactly_zero(name, value, dtype):
    varying = [0, 0.1, 0, 0, 0.1, 0, 0]
    explanation = explain_advantages(group([value] * 7, varying, dtype=dtype).repeat(3, 1, 1), name)
    assert not explanation.contributions[..., 0].any()
    alone = compute_advantages(group(varying, dtype=dtype).repeat(3, 1, 1), name)
    assert torch.equal(explanation.advantages, alone) != ESTIMATORS[name].divides_by_mean


@pytest.mark.parametrize("name", WITHIN_GROUP)
def test_constant_groups_get_zero(name):
    assert not compute_advantages(torch.tensor([[[0.7]] * 7, [[1.0]] * 7]), name).any()


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if not ESTIMATORS[name].standardises])
@pytest.mark.parametrize("dtype", [torch.float32, None])
def test_totals_that_differ_by_rounding_tie(name, dtype):
    assert compute_advantages(group([100.1, 100.3], [0.2, 0], dtype=dtype), name).tolist() == [[0, 0]]


@pytest.mark.parametrize("eps", [0, 1e-6, 1e-4])
@pytest.mark.parametrize("name", ["advantage_sum", "gdpo", "dara", "gd2po"])
def test_rewards_that_cancel_stay_cancelled(name, eps):
    assert compute_advantages(group([0, 1], [100, 0]), name, eps=eps).tolist() == [[0, 0]]


def test_gd2po_does_not_amplify_what_eps_leaves_between_the_kept():
    rewards = group([1, 1, 0], [1, 0, 1]) + group([0.01, 0.01, 0], [9, 0, 9])
    assert not compute_advantages(rewards, "gd2po").any()


@pytest.mark.parametrize("other", [[0, 2, 1], [1, 0, 2]])
def test_gd2po_sees_no_conflict_in_a_reward_that_is_its_mean_but_for_rounding(other):
    rounded, exact = (group(values, other, dtype=torch.float32) for values in ([0.1, 0.2, 0.3], [1, 2, 3]))
    torch.testing.assert_close(*(compute_advantages(each, "gd2po", eps=0) for each in (rounded, exact)))


@pytest.mark.parametrize("name", ["dara", "gd2po"])
def test_a_batch_mean_that_is_only_rounding_leaves_constant_groups_at_zero(name):
    rewards = group([0.1, 0.2, 0.7], [0.3, 0.4, 1.9]) + group([1, 1, 1], [0, 0, 0])
    assert compute_advantages(rewards, name)[1].tolist() == [0, 0, 0]


def test_maxrl_reads_a_total_that_is_zero_but_for_rounding_as_zero():
    explanation = explain_advantages(group([0.3, 0.6], [0.1, 0.2], [0.2, 0.4]), "maxrl", [1, -1, -1])
    assert not explanation.contributions.any()


def test_a_reward_that_eps_damps_does_not_cancel_another():
    advantages = compute_advantages(group([0, 1], [1e-9, 0]), "advantage_sum")
    assert advantages[0].tolist() == pytest.approx([-0.7066, 0.7066], abs=1e-4)


def test_gdpo_does_not_mistake_small_weights_for_a_residue():
    advantages = compute_advantages(group([0, 1], [1, 0]), "gdpo", weights=[0.02, 0.01])
    assert advantages[0].tolist() == pytest.approx([-0.707, 0.707], abs=1e-3)


def test_half_precision_is_raised_first():
    advantages = compute_advantages(group([1, 1, 1, 1.0078125], dtype=torch.bfloat16), "reward_sum")
    assert advantages.dtype == torch.float32
    assert advantages[0].tolist() == pytest.approx([-0.5, -0.5, -0.5, 1.5], abs=1e-3)


@pytest.mark.parametrize("name", STANDARDISED)
def test_missing_reward_is_not_read_as_zero(name):
    assert compute_advantages(group([1, 0, None]), name)[0].tolist() == pytest.approx([0.7071, -0.7071, 0], abs=1e-4)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_gap_in_a_constant_reward_is_no_signal(name):
    assert not compute_advantages(group([1, 1, 1, 1], [5, None, 5, 5]) * 2, name).any()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_unscored_completions_get_zero_and_change_nothing(name):
    rewards = [[[1, 0], [0, 3]], [[0, 1], [2, 2]]]
    padded = [[*rows, [None, None]] for rows in rewards] + [[[None, None]] * 3]
    advantages = compute_advantages(padded, name)
    torch.testing.assert_close(advantages[:2, :2], compute_advantages(rewards, name))
    assert not advantages[2].any() and not advantages[:, 2].any()


@pytest.mark.parametrize("name", GROUPED)
def test_a_group_of_one_gets_zero(name):
    assert not compute_advantages([[[1.0]], [[5.0]]], name).any()
    assert not compute_advantages([[[1, 0], [0, 3]], [[0, 1], [2, 1]], [[7, 7], [None, None]]], name)[2].any()


@pytest.mark.parametrize("name", STANDARDISED)
@pytest.mark.parametrize(("value", "dtype"), [(1e20, torch.float32), (1e200, torch.float64)])
def test_large_values_work(name, value, dtype):
    advantages = compute_advantages(group([0, value], dtype=dtype), name)
    assert advantages[0].tolist() == pytest.approx([-0.7071, 0.7071], abs=1e-4)


def test_large_values_work_in_maxrl():
    assert compute_advantages(group([0, 1e20], dtype=torch.float32), "maxrl").tolist() == [[-1, 1]]


def test_a_huge_reward_does_not_disturb_its_own_shrinkage_factor():
    rest = [[[0], [1]], [[1], [1]], [[0], [0]]]
    factors = [explain_advantages([*rest, [[0], [top]]], "shrinkage").shrinkage[3].item() for top in (1, 1e20)]
    assert factors == pytest.approx([0.25, 0.25])
