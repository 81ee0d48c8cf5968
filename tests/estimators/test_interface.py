import subprocess
import sys

import numpy as np
import pytest
import torch

from trl_multiadv import compute_advantages, explain_advantages

REWARDS = [[[1.0, 0.0], [0.0, 4.0]]]


def centred(rewards, weights, factor=1):
    return factor * weights * (rewards - rewards.nanmean(1, keepdim=True))


def test_trl_and_transformers_are_not_imported():
    code = (
        "import sys, trl_multiadv as m; m.compute_advantages([[[1], [0]]]); m.explain_advantages([[[1], [0]]]);"
        "assert not {'trl', 'transformers', 'datasets', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("GDPO", "gdpo"),
        ("reward-sum", "reward_sum"),
        ("Dr. GRPO", "dr_grpo"),
        ("REINFORCE++-baseline", "reinforce_plus_plus_baseline"),
    ],
)
def test_spellings(spelling, name):
    assert torch.equal(compute_advantages(REWARDS, spelling), compute_advantages(REWARDS, name))


@pytest.mark.parametrize(
    ("rewards", "dtype"),
    [
        (REWARDS, torch.float32),
        (np.array(REWARDS), torch.float64),
        (np.array(REWARDS, dtype=object), torch.float32),
        (np.array(REWARDS)[:, :, ::-1], torch.float64),
        (torch.tensor(REWARDS).long(), torch.float32),
        ([torch.tensor(REWARDS[0])], torch.float32),
    ],
)
def test_input_types(rewards, dtype):
    advantages = compute_advantages(rewards, "dr_grpo")
    assert (advantages.tolist(), advantages.dtype) == ([[-1.5, 1.5]], dtype)


def test_callable_returning_contributions_gets_its_options():
    explanation = explain_advantages([[[1, 0], [0, None]]], f"{__name__}:centred", [2, 1], factor=4, clip=3)
    assert explanation.contributions.tolist() == [[[3, 0], [-3, 0]]]
    assert explanation.advantages.tolist() == [[3, -3]]


def test_callable_returning_advantages_cannot_change_the_input():
    rewards = torch.tensor(REWARDS)
    explanation = explain_advantages(rewards, lambda r, w: r.mul_(2) @ w)
    assert (explanation.advantages.tolist(), explanation.contributions) == ([[2, 8]], None)
    assert rewards.tolist() == REWARDS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rewards": [[[1, 0], [0, float("-inf")]]]}, "Reward 1 is -inf for completion 1 of prompt 0"),
        ({"rewards": [[1, 0]]}, r"shape \[prompts, generations, rewards\], not \[1, 2\]"),
        ({"rewards": [[[1], [0]], [[1]]]}, "pad unequal groups with None"),
        ({"rewards": [[["1"], ["0"]]]}, "found the text '1'"),
        ({"rewards": torch.zeros(0, 2, 1)}, "empty"),
        ({"rewards": [[[1e60], [0]]], "estimator": "rloo"}, "overflow"),
        ({"weights": [1]}, "1 weights for 2 rewards"),
        ({"weights": [1, float("nan")]}, "Weights must be finite"),
        ({"weights": {"a": 1}}, "list of numbers"),
        ({"estimator": "gpdo"}, "Did you mean 'gdpo'"),
        ({"estimator": "grpo"}, "'reward_sum'"),
        ({"estimator": 3}, "a name, a callable"),
        ({"estimator": "no_such_module:f"}, "Cannot import"),
        ({"estimator": f"{__name__}:centered"}, "Did you mean 'centred'"),
        ({"estimator": "rloo", "eps": 1e-4}, "'eps' does not apply to 'rloo'"),
        ({"estimator": "shrinkage", "scale": "group"}, "'scale' does not apply to 'shrinkage'"),
        ({"estimator": "maxrl", "std": "sample"}, "'std' does not apply to 'maxrl', which takes: eps, clip"),
        ({"estimator": "maxrl", "weights": [1, -0.5]}, "one is -2: reward 1 is 4, with the weight -0.5"),
        ({"symmetric": True}, "'symmetric' does not apply to 'gdpo'"),
        ({"estimator": "decoupled_shrinkage", "scale": "group"}, "Choose from: batch, none"),
        ({"estimator": "dvao", "scale": ["group", "none"]}, "takes one `scale`"),
        ({"scale": ["group"]}, "1 values for 2 rewards"),
        ({"epss": 1}, "Did you mean 'eps'"),
        ({"eps": -1}, "at least 0"),
        ({"clip": 0}, "above 0"),
        ({"std": "pop"}, "sample, population"),
        ({"estimator": centred, "eps": 1}, "cannot be called with"),
        ({"estimator": lambda r, w: r.sum()}, r"returned the shape \[\]"),
        ({"estimator": lambda r, w: None}, "must return a tensor"),
        ({"estimator": lambda r, w: r / 0}, "NaN or infinity for completion 0"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        compute_advantages(**{"rewards": REWARDS, **arguments})
