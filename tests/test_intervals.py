import numpy as np
import pytest

from trl_multiadv.intervals import estimate


def test_independent_values_get_students_interval():
    assert estimate([1, 2, 3]) == pytest.approx({"mean": 2, "low": -0.4841, "high": 4.4841}, abs=1e-4)


@pytest.mark.parametrize("share", [False, True])
def test_copies_of_a_completion_add_no_certainty(share):
    once = np.array([[0.0], [1], [1], [0], [1], [1]])
    eight, sixteen = (estimate(once.repeat(copies, axis=1), share=share) for copies in (8, 16))
    assert eight == pytest.approx(estimate(once, share=share)) and sixteen == pytest.approx(eight)


def test_missing_values_are_left_out():
    assert estimate([[1, 1], [0, np.nan], [np.nan, np.nan]])["mean"] == pytest.approx(2 / 3)
    assert estimate([[1, 0]]) == {"mean": 0.5, "low": None, "high": None}
    assert estimate([[np.nan]]) == {"mean": None, "low": None, "high": None}


def test_a_perfect_score_is_still_uncertain():
    assert estimate(np.ones((10, 4)), share=True) == pytest.approx({"mean": 1, "low": 0.6615, "high": 1}, abs=1e-4)


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.3), (0.2, 1.8)])
def test_intervals_cover_the_truth_when_prompts_differ_in_difficulty(a, b):
    rng = np.random.default_rng(0)
    trials = [estimate(rng.random((32, 8)) < rng.beta(a, b, (32, 1)), share=True) for _ in range(1000)]
    assert 0.92 < np.mean([trial["low"] <= a / (a + b) <= trial["high"] for trial in trials]) < 0.98
