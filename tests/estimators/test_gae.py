import math

import pytest
import torch

from trl_multiadv import compute_advantages, explain_advantages
from trl_multiadv.cli import main
from trl_multiadv.estimators.gae import returns, token_advantages
from trl_multiadv.estimators.registry import resolve_estimator


def plain_gae(paid, values, gamma, lam):
    """One reward of one completion, up to its last payment. None is no payment."""
    length = max((index + 1 for index, each in enumerate(paid) if each is not None), default=0)
    values = [*values[:length], 0.0]
    deltas = [(paid[t] or 0.0) + gamma * values[t + 1] - values[t] for t in range(length)]
    found = [sum((gamma * lam) ** ahead * delta for ahead, delta in enumerate(deltas[t:])) for t in range(length)]
    return found + [math.nan] * (len(paid) - length)


@pytest.mark.parametrize(("gamma", "lam"), [(1, 1), (1, 0.95), (0.9, 0.5), (0.9, 0), (0, 1)])
def test_token_advantages_equal_a_plain_loop(gamma, lam):
    torch.manual_seed(0)
    paid, values = torch.randn(2, 12, 6, 3, dtype=torch.float64)
    paid[torch.rand(paid.shape) < 0.7] = math.nan
    found = token_advantages(paid, values, gamma, lam)
    assert found.isnan().all(1).any()
    for row in range(12):
        for reward in range(3):
            own = [None if math.isnan(each) else each for each in paid[row, :, reward].tolist()]
            expected = plain_gae(own, values[row, :, reward].tolist(), gamma, lam)
            assert found[row, :, reward].tolist() == pytest.approx(expected, nan_ok=True)


def test_returns_are_discounted_and_end_at_the_last_payment():
    paid = torch.tensor([math.nan, 2.0, math.nan, 8.0, math.nan]).view(1, 5, 1)
    assert returns(paid, 0.5).flatten().tolist() == pytest.approx([2, 4, 4, 8, math.nan], nan_ok=True)


def test_ppo_is_another_name_for_it():
    estimator = resolve_estimator("PPO", {"lam": 0.9}, has_critic=True)
    assert (estimator.name, estimator.gamma, estimator.lam) == ("gae", 1.0, 0.9)


@pytest.mark.parametrize("function", [compute_advantages, explain_advantages])
def test_rewards_alone_are_not_enough(function):
    with pytest.raises(ValueError, match="'gae' cannot run on rewards alone: it needs a critic"):
        function([[[1.0], [0.0]]], "gae")


def test_replay_says_why_it_cannot(tmp_path, capsys):
    (tmp_path / "rewards.csv").write_text("group,correct\n1,0\n1,1\n")
    assert main(["replay", str(tmp_path / "rewards.csv"), "--estimators", "ppo"]) != 0
    assert "needs a critic" in capsys.readouterr().err
