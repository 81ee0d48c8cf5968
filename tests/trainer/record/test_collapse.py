import json
import random

import pytest
import torch

from trl_multiadv import explain_advantages
from trl_multiadv.estimators.registry import resolve_estimator
from trl_multiadv.trainer.record.advice import Advisor

CATEGORIES = ["bug", "billing", "account", "feature"]


def advisor():
    return Advisor(["category", "valid"], resolve_estimator("gdpo"))


def guessing(truth, rng):
    return rng.choice(CATEGORIES)


def knowing(chance):
    return lambda truth, rng: truth if rng.random() < chance else guessing(truth, rng)


def always_bug(truth, rng):
    return "bug"


def ticket(answer, rng):
    return json.dumps({"type": "ticket", "category": answer, "summary": f"case {rng.random()}"})


def bare(answer, rng):
    return answer


def run(policies, write=ticket, truths=CATEGORIES, weight=1.0, right=1.0, wrong=0.0, restart=False):
    """The warnings by batch, other than of the constant reward `valid`. A batch is 4 prompts × 4 completions."""
    watcher, rng, weights, given = advisor(), random.Random(0), torch.tensor([weight, 1.0]), []
    for number, policy in enumerate(policies, start=1):
        groups = [(truth, [policy(truth, rng) for _ in range(4)]) for truth in rng.choices(truths, k=4)]
        rewards = [[[right if each == truth else wrong, 1] for each in said] for truth, said in groups]
        texts = [[{"role": "assistant", "content": write(each, rng)}] for _, said in groups for each in said]
        due = watcher.observe(explain_advantages(rewards, "gdpo", weights), weights, texts)
        given += [(number, warning) for warning in due if "'valid' has given no signal" not in warning]
        if restart:
            state, watcher = json.dumps(watcher.state_dict(), allow_nan=False), advisor()
            assert "bug" not in state
            watcher.load_state_dict(json.loads(state))
    return given


COLLAPSING = [guessing] * 2 + [always_bug] * 28


@pytest.mark.parametrize("scale", [{}, {"right": -3, "wrong": -50}, {"right": 0, "wrong": 1, "weight": -1.0}])
def test_one_category_from_the_third_step_gets_both_warnings_once_by_the_eighth(scale):
    (first, stalled), (second, collapsed) = run(COLLAPSING, **scale)
    assert first == second == 8
    assert "'category' has stopped varying while it is still low: it is constant in 24 of the last 24" in stalled
    assert "96 of the last 96 completions say" in collapsed and '"category": "bug"' in collapsed


def test_a_resumed_run_warns_when_an_unbroken_one_does():
    assert run(COLLAPSING, restart=True) == run(COLLAPSING)


def test_one_output_for_all_prompts_is_a_collapse_even_if_it_is_mostly_right():
    warnings = run([always_bug] * 15, bare, truths=["bug"] * 4 + ["billing"])
    assert ["completions are 'bug'" in warning for _, warning in warnings] == [True]


def test_a_model_that_falls_to_mostly_empty_outputs_after_one_step_gets_both_warnings():
    def broken(truth, rng):
        return rng.choice(["", "", "", "", ":"])

    (_, stalled), (_, collapsed) = run([guessing] + [broken] * 9, bare)
    assert "stopped varying" in stalled and "completions are ''" in collapsed


def test_one_output_that_never_earned_anything_is_a_collapse():
    [(number, warning)] = run([always_bug] * 10, bare, truths=["billing"])
    assert number == 6 and "near its worst on 24 of their 24 prompts" in warning


def test_a_model_that_is_sure_and_wrong_in_many_ways_has_stalled_but_not_collapsed():
    def shifted(truth, rng):
        return CATEGORIES[CATEGORIES.index(truth) - 1]

    assert ["stopped varying" in warning for _, warning in run([guessing] * 2 + [shifted] * 28, bare)] == [True]


@pytest.mark.parametrize("write", [ticket, bare])
@pytest.mark.parametrize(
    ("policies", "options"),
    [
        ([knowing(step / 60) for step in range(60)] + [knowing(1)] * 15, {}),
        ([guessing] * 60, {}),
        ([guessing] * 3 + [knowing(1)] * 18, {"truths": ["bug"]}),
        (COLLAPSING, {"weight": 0.0}),
    ],
    ids=["learning", "exploring", "one answer is right", "only watched"],
)
def test_healthy_and_mastered_runs_get_no_warning(write, policies, options):
    assert run(policies, write, **options) == []


def test_in_a_mixture_only_the_groups_that_have_the_reward_count():
    watcher, weights = advisor(), torch.ones(2)
    rewards = [[[0, None]] * 2, [[1, None]] * 2, *[[[None, 0], [None, 1]]] * 4]
    texts = ["bug"] * 4 + list("12345678")
    due = [watcher.observe(explain_advantages(rewards, "gdpo"), weights, texts) for _ in range(12)]
    assert not any(due[:11]) and "48 of the last 48 completions are 'bug'" in due[11][0]
