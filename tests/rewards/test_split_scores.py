import asyncio
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from trl import GRPOConfig, GRPOTrainer

from tests.trainer.helpers import logged, trained
from trl_multiadv import MultiAdvConfig, MultiAdvTrainer, rewards
from trl_multiadv.recipe.build.rewards import build_rewards
from trl_multiadv.rewards.base import as_function

GRADER = """
calls = []

def grade(completions, mood, bonus=0, **kwargs):
    calls.append(bonus)
    return [{"helpful": len(text) + bonus, "safe": float("!" not in text), "why": "..."} for text in completions]

class Judge:
    def __init__(self, level):
        calls.append("made")

    async def __call__(self, completions, **kwargs):
        calls.append("asked")
        return {"helpful": [1] * len(completions), "safe": [0] * len(completions)}

def count(completions, **kwargs):
    return list(calls)
"""


def returning(result):
    return lambda **_: result


def lengths(completions, **_):
    return [{"chars": len(text), "words": len(text.split())} for text in completions]


def at_step(step, max_steps=100):
    return {"completions": ["a"], "trainer_state": SimpleNamespace(global_step=step, max_steps=max_steps)}


def build(folder, *entries):
    (folder / "grader.py").write_text(GRADER)
    *built, count = build_rewards([*entries, "grader.py:count"], folder)
    return built, lambda: count.func(completions=[])


@pytest.mark.parametrize(
    "result",
    [
        [{"helpful": 2, "safe": 1}, {"helpful": 3, "why": "no risk"}, None],
        {"helpful": [2, 3, None], "safe": np.array([1, None, None]), "unused": None},
    ],
)
def test_both_forms_give_a_reward_for_each_name_and_none_where_it_is_missing(result):
    split = rewards.split_scores(returning(result), ["helpful", "safe"])
    assert {each.__name__: each(completions=["a", "b", "c"]) for each in split} == {
        "helpful": [2, 3, None],
        "safe": [1, None, None],
    }


@pytest.mark.parametrize(("trainer", "config"), [(GRPOTrainer, GRPOConfig), (MultiAdvTrainer, MultiAdvConfig)])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_trainer_calls_the_grader_once_a_step(tiny_model, tmp_path, trainer, config, is_async):
    steps = []

    def grade(completions, trainer_state, **_):
        steps.append(trainer_state.global_step)
        return [{"helpful": trainer_state.global_step + 2, "safe": row % 2} for row in range(len(completions))]

    async def grade_async(**batch):
        await asyncio.sleep(0.01)
        return grade(**batch)

    helpful, safe = rewards.split_scores(grade_async if is_async else grade, ["helpful", "safe"])
    run = trained(tiny_model, tmp_path, [helpful, safe, rewards.only_if(helpful, safe)], trainer=trainer, config=config)
    assert steps == [0, 1]
    means = [logged(run, f"rewards/{name}/mean") for name in ("helpful", "safe", "helpful_if_safe")]
    assert means == [[2, 3], [0.5, 0.5], [1, 1.5]]


def test_the_rewards_can_be_pickled():
    chars, words = pickle.loads(pickle.dumps(rewards.split_scores(lengths, ["chars", "words"])))
    assert (chars(completions=["a b"]), words(completions=["a b"])) == ([3], [2])


def test_a_misspelt_score_is_an_error_at_once():
    _, words = rewards.split_scores(lengths, ["chars", "word"])
    with pytest.raises(ValueError, match=r"lengths has never returned the score 'word'. Did you mean 'words'\?"):
        words(**at_step(0))


@pytest.mark.parametrize(("max_steps", "last"), [(100, 19), (3, 2)])
def test_a_score_that_never_comes_is_an_error_within_twenty_steps(max_steps, last):
    *_, rare = rewards.split_scores(lengths, ["chars", "words", "rare"])
    assert [rare(**at_step(step, max_steps)) for step in range(last)] == [[None]] * last
    with pytest.raises(ValueError, match="never returned the score 'rare'"):
        rare(**at_step(last, max_steps))
    with pytest.raises(ValueError, match="never returned the score 'rare'"):
        rare(completions=["called by hand"])


def test_a_rare_score_may_be_absent_from_whole_batches_and_after_resuming():
    def grade(trainer_state, **_):
        return [{"usual": 1} | ({"rare": 5} if trainer_state.global_step == 1 else {})]

    _, rare = rewards.split_scores(grade, ["usual", "rare"])
    assert [rare(**at_step(step)) for step in (0, 1, 50)] == [[None], [5], [None]]
    _, resumed = rewards.split_scores(grade, ["usual", "rare"])
    assert resumed(**at_step(50)) == [None]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ([1.0, 2.0], "returned 1.0 for completion 0"),
        ([{"a": 1}], "returned 1 values for 2 completions"),
        ({"a": 1}, "returned 'a': 1 for 2 completions"),
        ({"a": [1]}, r"returned 'a': \[1\] for 2 completions"),
        (None, "returned a NoneType"),
    ],
)
def test_a_result_of_another_shape_is_explained(result, words):
    with pytest.raises(ValueError, match=f"{words}.*Return a dict of scores"):
        rewards.split_scores(returning(result), ["a"])[0](completions=["x", "y"])


@pytest.mark.parametrize("names", [[], ["a", "a"], "helpful"])
def test_names_are_a_list_without_repeats(names):
    with pytest.raises(ValueError, match="names must"):
        rewards.split_scores(lengths, names)


def test_entries_with_equal_options_share_a_call_and_keep_their_own_keys(tmp_path):
    built, calls = build(
        tmp_path,
        {"use": "grader.py:grade", "score": "helpful", "only_if": "safe", "weight": 2},
        {"use": "grader.py:grade", "score": "safe"},
        {"use": "grader.py:grade", "score": "helpful", "name": "generous", "bonus": 10},
    )
    batch = {"prompts": ["<think>", "<think>"], "completions": ["ab", "abc!"], "mood": [0, 0]}
    assert [(each.name, each.weight, each.all_columns, as_function(each)(**batch)) for each in built] == [
        ("helpful", 2, ("mood",), [2, 0]),
        ("safe", 1, ("mood",), [1, 0]),
        ("generous", 1, ("mood",), [12, 14]),
    ]
    assert calls() == [0, 10]


def test_a_class_is_made_once_and_asked_once(tmp_path):
    built, calls = build(tmp_path, *({"use": "grader.py:Judge", "level": 1, "score": s} for s in ("helpful", "safe")))

    async def ask(batch):
        return await asyncio.gather(*(as_function(each)(**batch) for each in built))

    assert asyncio.run(ask({"completions": ["a"]})) == [[1], [0]]
    assert calls() == ["made", "asked"]


def test_a_built_in_reward_has_no_scores_to_choose_from():
    with pytest.raises(ValueError, match="`score` is for your own function"):
        build_rewards([{"use": "math_accuracy", "score": "safe"}])
