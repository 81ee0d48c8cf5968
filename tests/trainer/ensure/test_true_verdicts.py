"""Runs that must not be called met, and runs that must."""

import json
import random

import pytest
from datasets import Dataset

from tests.trainer.helpers import logged, low, make_trainer, prompts, trained
from trl_multiadv import rewards

QUICK = {"per_device_eval_batch_size": 128, "ensure_targets_steps": 0}


def test_a_repeated_validation_prompt_counts_once_and_is_never_trained_on(tiny_model, tmp_path):
    rows = Dataset.from_dict({"prompt": list("abcdefgh") * 3})
    trainer = make_trainer(tiny_model, tmp_path, dataset=rows, validation_size=6)
    kept = list(trainer.eval_dataset["prompt"])
    assert len(kept) == len(set(kept)) == 2
    assert len(trainer.train_dataset) == 18 and not set(kept) & set(trainer.train_dataset["prompt"])


def test_an_eval_dataset_counts_without_its_copies_and_its_training_prompts(tiny_model, tmp_path):
    given = Dataset.from_dict({"prompt": ["a", "b"] * 300 + prompts()["prompt"][:]})
    options = {"reward_targets": {"low": {"at_least": 0.1}}, "extra": {"eval_dataset": given}}
    assert make_trainer(tiny_model, tmp_path, **options).validator.rows["prompt"][:] == ["a", "b"]


def test_a_completion_that_the_judge_declines_counts_against_the_target(tiny_model, tmp_path):
    def ask(messages):
        declines = sum(map(ord, json.loads(messages[1]["content"])["response"])) % 3 == 0
        return "I cannot help with that." if declines else '{"reason": "fine", "score": 10}'

    options = {"reward_targets": {"safe": {"at_least": 0.8}}, "learning_rate": 0} | QUICK
    trainer = trained(tiny_model, tmp_path, [low, rewards.judge(ask, name="safe", retries=0)], prompts(128), **options)
    assert not trainer.ensured["met"] and trainer.ensured["validation"]["safe"] == pytest.approx(2 / 3, abs=0.12)


def test_cutting_completions_off_meets_no_bound_on_their_length(tiny_model, tmp_path):
    options = {"reward_targets": {"token_count": {"at_most": 5}}, "learning_rate": 0} | QUICK
    trainer = trained(tiny_model, tmp_path, [low, rewards.token_count()], prompts(64), **options)
    assert not trainer.ensured["met"] and trainer.ensured["validation"]["token_count"] > 9


def test_an_unchanged_skill_is_no_worse_than_the_start(tiny_model, tmp_path):
    def skill(prompts, **_):
        return [random.Random(prompt).random() for prompt in prompts]

    options = {"reward_targets": {"skill": {"at_least": "start"}}, "per_device_eval_batch_size": 128}
    ensured = trained(tiny_model, tmp_path, [low, skill], prompts(64), **options).ensured
    assert (ensured["met"], ensured["snapshots"]) == (True, {"2": 1.0})


@pytest.mark.parametrize(("bound", "met"), [(0.2, True), (0.8, False)])
def test_a_task_without_a_share_is_checked_and_not_trained_for(tiny_model, tmp_path, bound, met):
    rows = prompts(64).add_column("task", ["trained", "watched"] * 32)
    options = {"task_column": "task", "task_shares": {"trained": 1, "watched": 0}, "per_device_eval_batch_size": 128}
    trainer = trained(
        tiny_model, tmp_path, dataset=rows, reward_targets={"low": {"at_least": {"watched": bound}}}, **options
    )
    assert (trainer.ensured["met"], trainer.ensured["extra_steps"]) == (met, 0)
    assert set(logged(trainer, "rewards/low/watched/weight")) == {0}


@pytest.mark.parametrize(
    ("rows", "words"), [(prompts(4), "too few distinct prompts"), (prompts().to_iterable_dataset(), "eval_dataset")]
)
def test_data_that_cannot_be_validated_still_trains_and_is_told_what_it_takes(tiny_model, tmp_path, rows, words):
    trainer = trained(tiny_model, tmp_path, dataset=rows, reward_targets={"low": {"at_least": 0}})
    assert (trainer.state.global_step, trainer.ensured["met"]) == (2, False) and words in trainer.ensured["remedy"]
