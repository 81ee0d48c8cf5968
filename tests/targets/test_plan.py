"""The plan and the verdicts, on a model that is one number: the mean of its cost, and of its main reward."""

import json

import numpy as np
import pytest

from trl_multiadv.targets.blend import Candidate, between
from trl_multiadv.targets.bounds import Target
from trl_multiadv.targets.plan import Plan
from trl_multiadv.targets.validation import Figure, Validation, check_size

TARGETS = {"cost": Target(at_most=10)}


class Line:
    """The margin is 0.5, so a model passes up to 9.5."""

    def __init__(self, **snapshots):
        self.saved, self.now, self.judged = {name.lstrip("_"): value for name, value in snapshots.items()}, None, 0

    def save(self, name):
        self.saved[name] = self.now

    def has(self, name):
        return name in self.saved

    def load(self, mix):
        self.now = sum(share * self.saved[name] for name, share in mix.items())

    def validate(self, mix):
        self.load(mix)
        self.judged += 1
        return Validation({"cost": Figure(self.now, self.now - 0.5, self.now + 0.5, 10)}, self.now, 10)


def follow(models, ends, budget=100):
    """Each stretch of training ends at the next of `ends`. The plan goes through JSON before each decision."""
    plan, legs = Plan(models), []
    plan.progress.own_steps = 100
    for models.now in ends:
        plan.load_state_dict(json.loads(json.dumps(plan.state_dict(), allow_nan=False)))
        if (leg := plan.decide(plan.last_step, TARGETS, 100 + budget - plan.last_step)) is None:
            return plan.how(TARGETS), legs
        legs.append((leg.last, models.now))
    raise AssertionError(f"The plan wants more than {legs}.")


def test_a_model_that_passes_is_judged_once_and_kept():
    models = Line(start=0)
    assert (follow(models, [9.4]), models.now, models.judged) == (("trained", []), 9.4, 1)


def test_a_mean_within_noise_of_the_bound_is_blended_with_a_snapshot_at_no_step():
    models = Line(start=20, _50=5, _75=12)
    assert follow(models, [9.8]) == ("blend", [])
    assert 9.3 < models.now <= 9.5


def test_a_snapshot_that_is_better_anyway_is_taken_whole():
    class Falling(Line):
        def validate(self, mix):
            return super().validate(mix)._replace(score=-self.now)

    models = Falling(start=20, _75=8)
    assert (follow(models, [12]), models.now) == (("snapshot", []), 8)


def test_more_steps_go_on_from_the_last_model_while_they_help():
    models = Line(start=30)
    assert follow(models, [16, 11, 9.45]) == ("more_steps", [(115, 16), (130, 11)])


def test_a_model_that_is_stuck_is_blended_with_a_cautious_run_from_the_start():
    models = Line(start=30)
    assert follow(models, [13, 13, 2]) == ("blend", [(115, 13), (170, 30)])
    assert 9.3 < models.now <= 9.5


@pytest.mark.parametrize(("budget", "ends"), [(0, [12]), (20, [13, 12, 14])])
def test_without_a_model_that_passes_the_closest_is_handed_over(budget, ends):
    models = Line(start=30)
    how, legs = follow(models, ends, budget)
    assert (how, models.now, legs[-1][0] if legs else 100) == ("closest", 12, 100 + budget)


@pytest.mark.parametrize(("bound", "lowest", "highest"), [(4, 5, 5), (12, 11.3, 11.5), (30, 20, 20)])
def test_a_frontier_takes_an_end_for_a_bound_beyond_it(bound, lowest, highest):
    models = Line(tight=5, loose=20)
    ends = [Candidate({end: 1}, models.validate({end: 1})) for end in ("tight", "loose")]
    assert lowest <= between(*ends, {"cost": Target(at_most=bound)}, models.validate).verdict.score <= highest


def test_the_margin_counts_prompts_and_not_their_repeats():
    values = np.tile([[1.0], [3.0]], (50, 4))  # A standard error of √(100 / 99) / 10, and t = 2.365.
    verdict = Validation.of({"cost": values}, {})
    assert verdict.figures["cost"] == pytest.approx((2, 1.7623, 2.2377, 1), abs=1e-4)
    assert verdict.misses({"cost": Target(at_most=2.2)}) == {"cost": ("-", pytest.approx(0.0377, abs=1e-4))}


@pytest.mark.parametrize("target", [Target(at_least=0.99), Target(at_most=0.01)])
def test_the_size_that_is_asked_for_is_just_enough(target):
    with pytest.raises(ValueError, match=r"with 100 validation prompts.* at least 539\."):
        check_size("valid", target, np.zeros((100, 4)))
    for size, passes in ((538, False), (539, True)):
        flawless = np.full((size, 4), float(target.at_most is None))
        assert (not Validation.of({"valid": flawless}, {}).misses({"valid": target})) == passes


def test_what_no_validation_set_or_only_a_larger_one_can_show():
    with pytest.raises(ValueError, match="no sample proves"):
        check_size("valid", Target(at_least=1), np.ones((100, 1)))
    with pytest.raises(ValueError, match="a value for 0 of the 9"):
        check_size("valid", Target(at_least=0.5), np.full((9, 1), np.nan))
    values = np.tile([[1.0], [3.0]], (50, 1))
    assert "about 2260 prompts" in check_size("cost", Target(at_least=2, at_most=2.1), values)
    assert check_size("cost", Target(at_least=2, at_most=3), values) is None
