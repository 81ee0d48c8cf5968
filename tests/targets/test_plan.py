"""The plan, on a model that is one number: the mean of its cost. The margin is 0.23."""

import numpy as np
import pytest

from trl_multiadv.targets.bounds import Target
from trl_multiadv.targets.plan import Plan
from trl_multiadv.targets.validation import Validation

TARGETS = {"cost": Target(at_most=10)}


def found(mean):
    return Validation.of({"cost": mean + np.tile([[-1.0], [1.0]], (50, 1)), "main": np.full((100, 1), mean)}, {})


def follow(ends, budget=100, targets=TARGETS):
    """Each stretch of training ends with the next validation. The plan goes through JSON before each decision."""
    plan = Plan(own_steps=100)
    for end in ends:
        plan, step = Plan.model_validate_json(plan.model_dump_json()), plan.last_step
        plan.correct(step, end, targets)
        if not plan.goes_on(step, end, targets, 100 + budget - step):
            return plan.outcome(end, targets, step, step)
    raise AssertionError(f"The plan wants more than {plan.legs}.")


def test_two_validations_within_the_run_move_the_aim_inside_the_bound():
    plan = Plan(own_steps=100)
    assert [step for step in range(101) if plan.corrects_at(step)] == [70, 85]
    plan.correct(70, found(9), TARGETS)
    assert plan.margins == {"cost": {"-": pytest.approx(1.4 * 0.2301, abs=1e-3)}}


def test_a_model_that_passes_takes_no_further_step():
    assert follow([found(9.7)]) == {
        "met": True,
        "how": "trained",
        "extra_steps": 0,
        "missed": [],
        "snapshots": {"100": 1.0},
        "validation": {"cost": pytest.approx(9.7)},
        "cost": {"main": 0},
    }


def test_further_steps_come_a_tenth_at_a_time_and_their_cost_is_told():
    outcome = follow(map(found, [12, 9.9, 9.5]))
    assert [outcome[key] for key in ("met", "how", "extra_steps", "cost")] == [True, "more_steps", 20, {"main": -2.5}]


@pytest.mark.parametrize(("budget", "steps"), [(0, 0), (25, 25), (100, 50)])
def test_a_miss_ends_with_the_budget_or_when_steps_stop_helping(budget, steps):
    outcome = follow([found(12)] * 9, budget)
    assert (outcome["met"], outcome["extra_steps"]) == (False, steps) and "loosen it" in outcome["remedy"]


@pytest.mark.parametrize(("bound", "words"), [(0.99, "about 539 validation prompts, not 100"), (1, "No sample can")])
def test_no_steps_are_spent_on_a_bound_that_the_prompts_cannot_show(bound, words):
    outcome = follow([Validation.of({"valid": np.ones((100, 1))}, {})], targets={"valid": Target(at_least=bound)})
    assert (outcome["met"], outcome["extra_steps"]) == (False, 0) and words in outcome["remedy"]
