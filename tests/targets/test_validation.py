"""The test on validation prompts."""

import numpy as np
import pytest
from scipy import stats

from trl_multiadv.targets.bounds import Need, Target
from trl_multiadv.targets.validation import Validation, default_tolerance


def validation(values, **options):
    return Validation.of({"x": np.array(values, float).reshape(len(values), -1)}, {}, **options)


def test_the_margin_counts_prompts_and_not_their_repeats():
    once, repeated = (validation(np.tile([[1.0], [3.0]], (50, times))).means["x"] for times in (1, 4))
    assert once.margin("-") == repeated.margin("-") == pytest.approx(0.2301, abs=1e-4)


def test_for_a_rate_the_margin_is_wilsons():
    z = stats.t.ppf(0.99, 199)
    wilson = stats.binomtest(190, 200).proportion_ci(2 * stats.norm.cdf(z) - 1, "wilson")
    assert 0.95 - validation([1] * 190 + [0] * 10).means["x"].margin("+") == pytest.approx(wilson.low)


@pytest.mark.parametrize(("good", "bad"), [(1, 0), (0, -1), (100, 0)])
@pytest.mark.parametrize("known", [True, False])
def test_a_rare_failure_that_no_prompt_shows_is_not_ruled_out_on_any_scale(good, bad, known):
    target = Target(at_least=good + 0.01 * (bad - good))
    for size, passes in ((538, False), (539, True)):
        found = validation([good] * size, known={"x": [good, bad] if known else []})
        assert (not found.misses({"x": target})) == passes
    assert validation([good] * 25).means["x"].prompts_needed(target) == 539


def test_a_model_on_its_bound_passes_once_in_a_hundred_even_with_a_rare_large_cost():
    costs = 16.0 * (np.random.default_rng(0).random((2000, 400)) < 1 / 64)
    passed = [not validation(row, known={"x": [16]}).misses({"x": Target(at_most=0.25)}) for row in costs]
    assert np.mean(passed) < 0.015


def test_a_reward_without_values_is_missed():
    assert validation([np.nan] * 9).misses({"x": Target(at_least=0)}).keys() == {"x"}


@pytest.mark.parametrize(("change", "lowest", "highest"), [(0.0, 0.95, 1), (-0.1, 0, 0.05)])
def test_an_unchanged_skill_is_no_worse_than_the_start_and_a_damaged_one_is(change, lowest, highest):
    rng, passed = np.random.default_rng(0), []
    for _ in range(200):
        skill = rng.beta(0.5, 0.5, (256, 1))
        first, second = rng.random((2, 256, 8)) < skill
        last = rng.random((256, 8)) < skill * (1 + 2 * change)
        target = Need.by_task({"at_least": "start"})[None].target(first.mean(), default_tolerance(first, second))
        passed.append(not validation(last, baselines={"x": {"+": first.mean(1)}}).misses({"x": target}))
    assert lowest <= np.mean(passed) <= highest


@pytest.mark.parametrize(
    ("given", "start", "expected"),
    [
        ({"at_least": "start"}, 0.5, 0.45),
        ({"at_least": "start", "tolerance": 0.02}, 0.5, 0.48),
        ({"at_least": "0.9 * start"}, 2, 1.8),
        ({"at_least": "0.9 * start"}, -2, -2.2),
    ],
)
def test_bounds_from_the_start(given, start, expected):
    assert Need.by_task(given)[None].target(start, 0.05).at_least == pytest.approx(expected)
