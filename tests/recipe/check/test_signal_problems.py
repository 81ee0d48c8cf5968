import pytest

from trl_multiadv.recipe.check import check_recipe

OWN = """
def exact(completions, answer, **kwargs):
    return [float(text == gold) for text, gold in zip(completions, answer)]
def own_budget(completion_ids, **kwargs):
    return [float(len(ids) <= 30) for ids in completion_ids]
def always(completions, **kwargs):
    return [0.1] * len(completions)
def never(completions, **kwargs):
    return [None] * len(completions)
def broken(completions, **kwargs):
    return [1 / (text != "no idea") for text in completions]
def wide(completions, **kwargs):
    return [100.0 * len(text) for text in completions]
"""


def test_rewards_that_cannot_vary_or_meet_their_target(write):
    cases = [
        ({"use": "length_budget", "max_tokens": 30}, "max_tokens is 30 and max_completion_length is 24"),
        ({"use": "length_budget", "max_tokens": 30, "soft": True, "free_tokens": 24}, "free_tokens is 24"),
        ({"use": "own.py:own_budget"}, "within max_completion_length (24), and 0 only to a longer one"),
        ({"use": "own.py:always"}, "It cannot vary: it gives 0.1 to"),
        ({"use": "regex_format", "pattern": "^$^x"}, "It cannot vary: it gives 0 to"),
        ({"use": "own.py:never"}, "None to every completion"),
        ({"use": "own.py:broken"}, "raised ZeroDivisionError in an evaluation batch"),
        ({"use": "token_count", "at_most": 24}, "can never be missed"),
        ({"use": "token_count", "at_least": 25}, "cannot be met"),
        ({"use": "regex_format", "pattern": "b", "at_least": 95}, "Write 95% as 0.95"),
        ({"use": "length_budget", "max_tokens": 30, "soft": True}, None),
        ({"use": "length_budget", "max_tokens": 20}, None),
        ({"use": "own.py:always", "at_least": 0.1}, None),
        ({"use": "own.py:always", "weight": 0}, None),
    ]
    rewards = [{"name": f"r{index}", **entry} for index, (entry, _) in enumerate(cases)]
    problems = check_recipe(write(rewards, OWN, max_completion_length=24))["problems"]
    assert [each["reward"] for each in problems] == [f"r{index}" for index in range(10)]
    assert [each for each, (_, words) in zip(problems, cases, strict=False) if words not in each["message"]] == []


@pytest.mark.parametrize(
    ("longest", "rewards", "found_in"),
    [
        (5, ["exact"], "problems"),  # Most references do not fit.
        (8, ["exact"], "notes"),
        (8, ["wide"], "problems"),  # Finishing is not rewarded.
        (9, ["exact"], None),
    ],
)
def test_most_completions_cut_off(write, script, longest, rewards, found_in):
    script[:] = ["bug", "and then", "and also", "and so on"]
    report = check_recipe(write(rewards, OWN, max_completion_length=longest))
    for kind in ("problems", "notes"):
        found = [(each["reward"], "are cut off: 96 of 128" in each["message"]) for each in report[kind]]
        assert found == [(None, True)] * (kind == found_in)


def test_a_limit_that_few_groups_keep_is_a_problem(write, script):
    script[:] = ["bug", *["and so on"] * 15]
    (problem,) = check_recipe(write(["exact"], OWN, max_completion_length=8))["problems"]
    assert "are cut off: 120 of 128" in problem["message"]


def test_a_weak_model_is_not_blamed_on_a_working_reward(write, script):
    script[:] = ["no", "no idea"]
    alone, helped = (check_recipe(write(rewards, OWN)) for rewards in (["exact"], ["exact", "wide"]))
    assert [(each["reward"], "nothing to learn" in each["message"]) for each in alone["problems"]] == [(None, True)]
    assert helped["problems"] == [] and [each["reward"] for each in helped["notes"]] == ["exact"]


def test_a_drowned_reward_gets_a_note(write):
    report = check_recipe(write(["exact", "wide"], OWN, estimator="reward_sum"))
    assert report["rewards"]["wide"]["share"] > 0.99 and "drowns the others" in report["notes"][0]["message"]


def test_check_keeps_a_rewards_gate(write):
    rewards = [{"use": "own.py:always", "only_if": "exact"}, {"use": "own.py:exact"}]
    found = check_recipe(write(rewards, OWN, max_completion_length=24))["rewards"]
    assert found["always"]["mean"] == pytest.approx(0.1 * found["exact"]["mean"])
