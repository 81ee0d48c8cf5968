import pickle
import threading

import numpy as np
import pytest
import torch
import trl

from builders.tokenizer import tiny_tokenizer
from tests.asynchronous.support import make_loop, score
from trl_multiadv import async_loop, compute_advantages, rewards
from trl_multiadv.cli import main
from trl_multiadv.estimators.registry import ESTIMATORS
from trl_multiadv.runs.reward_log import read_groups


def first(x, **_):
    return x


def second(y, **_):
    return y


def advantages(samples):
    return [sample.advantage for sample in samples]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_advantages_are_those_of_a_batch_of_the_latest_groups(tmp_path, estimator):
    table = torch.from_numpy(np.random.default_rng(0).random((10, 4, 2)))
    loop = make_loop(async_loop(estimator, reward_weights=[1, 3], window=8), tmp_path, [first, second])
    for group in table:
        samples = score(loop, x=group[:, 0].tolist(), y=group[:, 1].tolist())
    batch = table[-8:] if ESTIMATORS[estimator].batch_wide else table[-1:]
    assert advantages(samples) == compute_advantages(batch, estimator, [1, 3])[-1].tolist()


def test_a_group_whose_sums_tie_is_kept_if_it_teaches(tmp_path):
    loop = make_loop(async_loop("dr_grpo", reward_weights=[1, 0.5]), tmp_path, [first, second])
    assert advantages(score(loop, x=[1, 0, 1, 0], y=[0, 1, 0, 1])) == [0.25, -0.25, 0.25, -0.25]
    assert score(loop, x=[1] * 4, y=[0] * 4) == []
    logged = {name: part / whole for name, (part, whole) in loop._rates.items()}
    expected = {"first/mean": 0.75, "second/weight": 0.5, "first/share": 2 / 3}
    assert {name: logged[f"rewards/{name}"] for name in expected} == pytest.approx(expected)


def test_the_controller_sees_dropped_groups_and_survives_two_resumes(tmp_path):
    def run(loop, versions):
        for version in versions:
            loop._model_version_value.value = version
            for _ in range(2):
                assert score(loop, x=[1] * 4, y=[5] * 4) == []
        return [(group["step"], group["weights"]["second"]) for group in read_groups(tmp_path)]

    loop_class = async_loop(reward_targets={"second": {"at_most": 3}})
    whole = run(make_loop(loop_class, tmp_path, [first, second]), range(1, 7))
    assert [step for step, _ in whole[::2]] == [1, 2, 3, 4, 5, 6] and whole[-1][1] < whole[0][1] < 0
    # The checkpoint of step 2 has version 3, and a resume sends its weights again.
    assert run(make_loop(loop_class, tmp_path, [first, second], version=4), range(4, 8)) == whole
    assert run(make_loop(loop_class, tmp_path, [first, second], version=7), range(7, 9)) == whole
    assert run(make_loop(loop_class, tmp_path, [first, second]), [1]) == whole[:2]


def test_the_log_replays_plots_and_reports(tmp_path, capsys):
    loop = make_loop(
        async_loop(reward_targets={"second": {"at_most": 0.2}}, log_reward_text=True), tmp_path, [first, second]
    )
    for index, group in enumerate(np.random.default_rng(0).random((12, 2, 4)).tolist()):
        loop._model_version_value.value = 1 + index // 4
        score(loop, ["<b>", "b", "c", "d"], x=group[0], y=group[1])
    assert [main([command, str(tmp_path)]) for command in ("replay", "plot", "report")] == [0, 0, 0]
    assert "second" in capsys.readouterr().out and "&lt;b&gt;" in (tmp_path / "report.html").read_text()
    assert {group["row"] for group in read_groups(tmp_path)} == {7}


def test_a_gate_is_computed_once_and_never_on_the_event_loop(tmp_path):
    threads = []

    def gate(x, **_):
        threads.append(threading.current_thread())
        threading.Event().wait(0.02)  # The other rewards ask for it meanwhile.
        return x

    async def judged(y, **_):
        return y

    functions = [rewards.only_if(judged, gate), gate, rewards.only_if(second, gate)]
    score(make_loop(async_loop(), tmp_path, functions), x=[1, 0, 1, 0], y=[2, 2, 3, 3])
    assert len(threads) == 1 and threads[0] is not threading.main_thread()
    assert next(read_groups(tmp_path))["rewards"]["judged_if_gate"] == [2, 0, 3, 0]


def test_built_in_rewards_read_special_tokens(tmp_path):
    (tokenizer := tiny_tokenizer()).add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    loop = make_loop(async_loop(), tmp_path, [rewards.math_accuracy()], tokenizer=tokenizer)
    score(loop, ["<think>It is 12", "<think>Hm</think>12"], answer=["12"] * 2)
    assert next(read_groups(tmp_path))["rewards"]["math_accuracy"] == [0, 1]


@pytest.mark.parametrize(
    ("values", "message"), [([1, 2, 3, float("inf")], "returned inf"), (["a"] * 4, "returned 'a'")]
)
def test_a_bad_reward_is_named(tmp_path, values, message):
    with pytest.raises(ValueError, match=f"Reward 'second' {message} for completion . of the group of row 7"):
        score(make_loop(async_loop(), tmp_path, [first, second]), x=[0] * 4, y=values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "ppo"}, "one advantage for a whole rollout"),
        ({"estimator": lambda rewards, weights: rewards}, "define it in a module"),
        ({"estimator": "shrinkage", "window": 4}, "at least 8 groups"),
        ({"reward_targets": {"a": {"at_least": "start"}}}, "cannot score the starting model"),
        ({"reward_targets": {"a": {"at_least": {"math": 1}}}}, "knows no tasks"),
    ],
)
def test_what_cannot_work_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        async_loop(**options)


@pytest.mark.parametrize(
    ("options", "reward", "message"),
    [
        ({"reward_targets": {"frist": {"at_most": 1}}}, second, "Did you mean 'first'"),
        ({"reward_weights": [1]}, second, "each of the rewards first, second"),
        ({}, rewards.per_turn(second), "cannot take a per-turn reward"),
    ],
)
def test_options_that_do_not_fit_the_rewards_are_refused_before_generating(tmp_path, options, reward, message):
    with pytest.raises(ValueError, match=message):
        make_loop(async_loop(**options), tmp_path, [first, reward])


def test_another_trl_is_refused(monkeypatch):
    monkeypatch.delattr(trl.AsyncGRPOTrainer.loop_cls, "_calculate_rewards")
    with pytest.raises(RuntimeError, match=r"cannot attach .* no _calculate_rewards"):
        async_loop()


class Picky(async_loop("rloo")):
    def filter_prompt(self, row_index, row, epoch):
        return row_index > 0


def test_the_class_and_a_subclass_of_it_pickle():
    assert pickle.loads(pickle.dumps(async_loop("dvao"))).multiadv_options.estimator == "dvao"
    assert pickle.loads(pickle.dumps(Picky)) is Picky
