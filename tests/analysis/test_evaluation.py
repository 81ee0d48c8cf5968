from itertools import combinations

import numpy as np
import pytest

from trl_multiadv.analysis.evaluation import gains, pass_at, sharpening, summarise


@pytest.mark.parametrize("k", [1, 2, 3, 5])
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(k):
    counted = [np.mean([min(subset) < passed for subset in combinations(range(5), k)]) for passed in range(6)]
    assert pass_at(np.arange(6), np.full(6, 5), k) == pytest.approx(counted)


def test_pass_at_1_has_the_interval_of_the_mean():
    rewards = np.random.default_rng(0).integers(0, 2, (6, 4, 1))
    figure = summarise(["r"], rewards, np.ones((6, 4)), np.zeros((6, 4)))["rewards"]["r"]
    assert figure["pass_at"]["1"] == pytest.approx({key: figure[key] for key in ("mean", "low", "high")})


def test_a_summary_by_hand():
    rewards = [[[1, 3, 0.5], [0, -3, 0.5]], [[0, 3, 0.5], [np.nan, 3, 0.5]]]
    summary = summarise(
        ["right", "tool", "tone"],
        rewards,
        [[2, 4], [6, 8]],
        [[0, 0], [0, 1]],
        budgets={"tone": 4},
        pass_thresholds={"tool": 3},
    )
    right, tool, tone = summary["rewards"].values()
    assert (right["mean"], right["missing"]) == (pytest.approx(1 / 3), 0.25)
    assert {k: figure["mean"] for k, figure in right["pass_at"].items()} == {"1": 0.25, "2": 1.0}
    assert {k: figure["mean"] for k, figure in tool["pass_at"].items()} == {"1": 0.75, "2": 1.0}
    assert "pass_at" not in tone
    length = summary["length"]
    assert (length["mean"], length["truncated"]["mean"], length["over_budget"]["tone"]["mean"]) == (5, 0.25, 0.5)


@pytest.mark.parametrize(("greedy_before", "share"), [(0.0, 0.0), (0.5, 0.5), (1.0, 1.0)])
def test_sharpening_is_the_gain_up_to_the_greedy_score(greedy_before, share):
    assert sharpening(0.25, 0.75, greedy_before) == share


def summary_of(*columns):
    rewards = np.array(columns, dtype=float).transpose(1, 2, 0)
    lengths = np.arange(rewards[..., 0].size).reshape(rewards.shape[:2]) ** 2 + 1
    return summarise(["a", "b"][: len(columns)], rewards, lengths, np.zeros(rewards.shape[:2]))


def test_intervals_stay_in_range_and_say_how_many_prompts_they_rest_on():
    nothing = [np.nan] * 2
    before = summary_of([[0, 0], [1, 0], nothing], [[0, 0.5], [0.5, 0.5], [0, 0]])
    after = summary_of([[1, 1], [0, np.nan], nothing], [[0.5, 0.5], [0, 0], [0.5, 0.5]])
    moments = {"before": before, "after": after}
    gain = gains(*({when: each[part] for when, each in moments.items()} for part in ("by_prompt", "rewards")))
    assert gain["a"] == {"mean": 0.25, "low": -1, "high": 1, "prompts": 2}
    assert [gain["b"][key] for key in ("low", "high", "prompts")] == [-0.5, 0.5, 3]
    a, b = after["rewards"].values()
    assert (a["prompts"], a["pass_at_prompts"]) == (2, {"1": 2, "2": 1})
    assert (b["low"], b["high"], b["prompts"]) == (0, 0.5, 3)
    assert (after["length"]["low"], after["length"]["high"]) == (1, 26)


def test_a_reward_that_never_applies_rests_on_no_prompt():
    figure = summary_of([[np.nan], [np.nan]])["rewards"]["a"]
    assert (figure["mean"], figure["prompts"], figure["range"]) == (None, 0, None)
