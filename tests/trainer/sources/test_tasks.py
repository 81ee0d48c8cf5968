from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from tests.trainer.helpers import logged, low, make_trainer, prompts, rare, trained, weights_of
from trl_multiadv.runs.reward_log import read_groups
from trl_multiadv.trainer.sources.shares import in_turn

SHARES = {"task_column": "source", "task_shares": {"small": 3, "large": 1}, "log_reward_text": True}


def rows():
    return prompts(12).add_column("source", ["small"] * 2 + ["large"] * 10)


def size(source, completion_ids, **_):
    return [float(len(ids)) if task == "small" else None for task, ids in zip(source, completion_ids, strict=True)]


def uneven(source, completion_ids, **_):
    """It varies in nearly every group of the large task, and in few of the small one."""
    scores = zip(source, rare(completion_ids), completion_ids, strict=True)
    return [score if task == "small" else float(ids[0]) for task, score, ids in scores]


def batches(folder):
    groups = list(read_groups(folder))
    return [groups[start : start + 4] for start in range(0, len(groups), 4)]


def test_figures_are_logged_for_each_task_from_its_own_rows(tiny_model, tmp_path):
    options = {"max_steps": 3, "logging_steps": 3, "task_column": "source", "per_device_eval_batch_size": 48}
    trainer = trained(tiny_model, tmp_path, (low, size), rows(), **options)
    groups, log = list(read_groups(tmp_path)), trainer.state.log_history[0]
    assert Counter(group["task"] for group in groups) == {"small": 2, "large": 10}
    for task in ("small", "large"):
        own = [group["rewards"]["low"] for group in groups if group["task"] == task]
        assert log[f"tasks/{task}/low"] == pytest.approx(np.mean(own))
        assert log[f"tasks/{task}/completions/share"] == len(own) / 12
    assert log["tasks/small/completions/mean_length"] == log["tasks/small/size"] == log["rewards/size/mean"]
    assert "tasks/large/size" not in log
    figures = trainer.evaluate(rows())
    assert figures["eval_tasks/small/size"] == figures["eval_rewards/size/mean"]


@pytest.mark.parametrize("shares", [{"a": 1, "b": 3}, {"a": 0.7, "b": 0.2, "c": 0.1, "d": 0}, {"a": 1, "b": 1e-2}])
def test_any_stretch_of_turns_is_within_two_prompts_of_the_shares(shares):
    turns = list(islice(in_turn(shares), 400))
    for task, share in shares.items():
        ahead = np.cumsum([(turn == task) - share / sum(shares.values()) for turn in turns])
        assert np.ptp(ahead) < 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_batch_keeps_the_shares_and_resuming_is_exact(tiny_model, tmp_path, dynamic):
    # An epoch is three steps, so the checkpoint falls inside the second.
    options = {"max_steps": 10, "save_strategy": "steps", "save_steps": 4, "dynamic_sampling": dynamic, **SHARES}
    whole = trained(tiny_model, tmp_path, [uneven], rows(), **options)
    log = batches(tmp_path)
    assert [Counter(group["task"] for group in batch) for batch in log] == [{"small": 3, "large": 1}] * 10
    assert logged(whole, "tasks/small/completions/share") == [0.75] * 10
    if dynamic:
        assert max(logged(whole, "dynamic_sampling/rounds")) > 1
        assert all(np.std(group["rewards"]["uneven"]) > 0 for batch in log for group in batch)
    else:
        seen = Counter(group["prompt"] for batch in log for group in batch)
        assert sorted(seen.values()) == [1] * 10 + [15] * 2

    resumed = make_trainer(tiny_model, tmp_path, [uneven], rows(), **options)
    resumed.train(tmp_path / "checkpoint-4")
    assert batches(tmp_path) == log
    assert torch.equal(weights_of(resumed), weights_of(whole))


def test_a_task_without_the_chosen_reward_is_kept_when_another_varies(tiny_model, tmp_path):
    def first(source, completion_ids, **_):
        return [float(ids[0]) if task == "small" else None for task, ids in zip(source, completion_ids, strict=True)]

    options = {"dynamic_sampling": True, "dynamic_sampling_reward": "first", "max_steps": 1, **SHARES}
    assert logged(trained(tiny_model, tmp_path, [first, uneven], rows(), **options), "dynamic_sampling/rounds") == [1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"task_column": "sorce"}, "no column 'sorce'.*Did you mean 'source'"),
        ({"task_shares": {"small": 1}}, "needs `task_column`"),
        ({**SHARES, "task_shares": {"small": 1}}, "no share for 'large'"),
        ({**SHARES, "task_shares": {"smal": 1, "large": 1}}, "'smal', which has no rows. Did you mean 'small'"),
        ({**SHARES, "task_shares": {"small": 0, "large": 0}}, "nothing to train on"),
        ({**SHARES, "task_shares": {"small": -1, "large": 1}}, "task_shares must be at least 0"),
        ({**SHARES, "remove_unused_columns": True}, "would remove the column"),
        ({**SHARES, "dataset": rows().to_iterable_dataset()}, "streaming"),
    ],
)
def test_mistakes_are_refused_before_the_model_loads(tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        make_trainer("no-such-model", tmp_path, **{"dataset": rows(), **options})
