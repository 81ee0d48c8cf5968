"""The choice of a mix, on numbers alone."""

import json

import numpy as np
import pytest
import torch

from trl_multiadv.targets.bounds import Target
from trl_multiadv.targets.directions import leave_one_out
from trl_multiadv.targets.steering import Steering, best_mix


def test_a_rare_large_value_counts_in_full_and_a_missing_one_not_at_all():
    values = torch.tensor([[0, 0, 0, 21.0], [1, 0, torch.nan, 0]])
    assert leave_one_out(values).tolist() == [[-7, -7, -7, 21], pytest.approx([1, -0.5, 0, -0.5])]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [(-2, [1, 0]), (0, [0.7071, 0.7071]), (0.2, [0.6, 0.8]), (50, [0.0995, 0.995])],
    ids=["met anyway", "held", "closed", "out of reach"],
)
def test_the_mix_does_just_enough(wanted, expected):
    mix = best_mix(np.array([[-1.0, 1.0]]), np.array([wanted]), np.array([[0, 10.0]]))
    assert mix == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_solver_is_as_good_as_a_fine_grid(seed):
    rng = np.random.default_rng(seed)
    effects = np.hstack([-rng.random((2, 1)), np.eye(2) + rng.uniform(-0.3, 0.3, (2, 2))])
    wanted, ratios = rng.uniform(-0.2, 0.2, 2), np.tan(np.linspace(0, np.arctan(10), 300))
    grid = np.stack(np.broadcast_arrays(1.0, ratios[:, None], ratios[None]), -1).reshape(-1, 3)
    grid /= np.linalg.norm(grid, axis=1, keepdims=True)
    mix = best_mix(effects, wanted, np.array([[0, 10.0]] * 2))
    assert (effects @ mix > wanted - 1e-3).all() and mix[0] > grid[(grid @ effects.T >= wanted).all(1), 0].max() - 1e-3


@pytest.mark.parametrize(("unit", "start"), [(1, 0), (1000, 0), (1, 3)])
def test_a_level_settles_on_its_bound_without_overshooting(unit, start):
    """The main direction raises the cost by 0.1 a step, and so does the cost's own. A batch's mean is off by 0.25."""
    rng, slopes, levels = np.random.default_rng(0), unit * np.array([[0.1, 0.1]]), [start * unit]
    steering = Steering(["cost"])
    for step in range(100):
        steering.load_state_dict(json.loads(json.dumps(steering.state_dict(), allow_nan=False)))
        steering.follow(slopes * (step > 0), [True])
        steering.observe("cost", levels[-1] + unit * rng.normal(size=16), {}, False)
        mix = steering.mix({"cost": Target(at_most=unit)}, np.array([unit]), 1.0, 1000)
        levels.append(levels[-1] + float(slopes[0] @ mix))
    assert max(levels) < max(start + 0.1, 1.2) * unit and np.mean(levels[-30:]) == pytest.approx(unit, rel=0.1)
