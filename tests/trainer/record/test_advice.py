import pytest
import torch
from trl import GRPOConfig

from tests.trainer.helpers import low, make_trainer, trained
from trl_multiadv import explain_advantages
from trl_multiadv.estimators.registry import resolve_estimator
from trl_multiadv.trainer.record.advice import Advisor

LOPSIDED = [[[0, 10], [1, 90], [1, 40], [0, 60]]]


def warnings_by_batch(estimator, batches, weights=(1.0, 1.0), mixed=False):
    advisor, weights = Advisor(["correct", "score"], resolve_estimator(estimator), mixed), torch.tensor(weights)
    due = [advisor.observe(explain_advantages(batch, estimator, weights), weights) for batch in batches]
    return [(number, warning) for number, warnings in enumerate(due, start=1) for warning in warnings]


@pytest.mark.parametrize(
    ("estimator", "batch", "when", "words"),
    [
        ("reward_sum", LOPSIDED, 5, "'score' drowns the others: it makes 98% of the advantage"),
        ("dvao", LOPSIDED, 5, "'score' is on a scale 58 times that of 'correct'"),
        ("gdpo", [[[0, 1], [0, 2]]], 20, "'correct' has given no signal for 20 batches: it is constant"),
        ("gdpo", [[[None, 1], [None, 2]]], 20, "it is always missing"),
    ],
)
def test_lasting_trouble_gets_one_warning(estimator, batch, when, words):
    [(number, warning)] = warnings_by_batch(estimator, [batch] * 45)
    assert number == when
    assert words in warning


def test_in_a_mixture_only_batches_with_the_rewards_task_are_evidence():
    varied, constant, absent = ([[[first, 1], [second, 2]]] for first, second in ((0, 1), (1, 1), (None, None)))
    assert not warnings_by_batch("gdpo", [varied] + [absent] * 30, mixed=True)
    [(number, warning)] = warnings_by_batch("gdpo", [constant, absent] * 25, mixed=True)
    assert number == 39
    assert "it is constant" in warning


def test_healthy_runs_get_none():
    silent = [[[0, 10], [0, 90], [0, 40], [0, 60]]]
    assert not warnings_by_batch("gdpo", [LOPSIDED] * 25)
    assert not warnings_by_batch("gdpo", [LOPSIDED + silent * 30] * 10)
    assert not warnings_by_batch("gdpo", [silent] * 19 + [LOPSIDED] + [silent] * 19)
    assert not warnings_by_batch("reward_sum", [silent, LOPSIDED] * 25, weights=(0.0, 1.0))


def test_the_trainer_passes_warnings_on(tiny_model, tmp_path, caplog):
    def huge(completion_ids, **_):
        return [100.0 * ids[0] for ids in completion_ids]

    trained(tiny_model, tmp_path, (low, huge), estimator="reward_sum", max_steps=7, learning_rate=0)
    assert caplog.text.count("'huge' drowns") == 1


@pytest.mark.parametrize(("batch_size", "warns"), [(16, True), (32, False)])
def test_shrinkage_warns_of_a_small_batch(tiny_model, tmp_path, caplog, batch_size, warns):
    make_trainer(tiny_model, tmp_path, estimator="shrinkage", per_device_train_batch_size=batch_size)
    assert ("can be noisier than rloo's" in caplog.text) == warns


def test_a_script_from_trl_is_told_what_becomes_of_its_tie_breaker(tiny_model, tmp_path, caplog):
    def correct(prompts, **_):
        return [0.0, 0.0, 1.0, 1.0] * (len(prompts) // 4)

    def tie_breaker(prompts, **_):
        return [0.0, 0.01, 0.0, 0.01] * (len(prompts) // 4)

    trained(tiny_model, tmp_path, (correct, tie_breaker), config=GRPOConfig)
    assert caplog.text.count("under gdpo: 'correct' 99% → 50%; 'tie_breaker' 1% → 50%.") == 1


@pytest.mark.parametrize(("chosen", "warns"), [(None, True), ("low", False)])
def test_dynamic_sampling_beside_a_target_names_the_remedy(tiny_model, tmp_path, caplog, chosen, warns):
    options = {"dynamic_sampling": True, "reward_targets": {"wide": {"at_most": 5}}}
    make_trainer(tiny_model, tmp_path, dynamic_sampling_reward=chosen, **options)
    assert ("Set dynamic_sampling_reward" in caplog.text) == warns


@pytest.mark.parametrize(("second_group", "count"), [([[1, 5], [1, 6]], 1), ([[1, 5], [0, 6]], 0)])
def test_so_does_any_reward_that_keeps_flat_groups(second_group, count):
    advisor, weights = Advisor(["correct", "score"], resolve_estimator("gdpo"), filters=True), torch.ones(2)
    batch = explain_advantages([[[0, 1], [1, 2]], second_group])
    said = [warning for _ in range(15) for warning in advisor.observe(batch, weights)]
    assert len(said) == count and all("'correct' is constant, because 'score' varies" in each for each in said)
