"""The advantages that reach the loss, against a plain loop over the model's own hidden states."""

import math
from copy import deepcopy

import pytest
import torch
from peft import LoraConfig

from tests.estimators.test_gae import plain_gae
from tests.trainer.agents import WEIGHTS, agent, key_value, length, turns_in
from tests.trainer.helpers import (
    Recorder,
    completions_in,
    logged,
    low,
    make_trainer,
    prompts,
    sometimes,
    trained,
    weights_of,
    wide,
)
from trl_multiadv.runs.reward_log import read_groups

PPO = {"estimator": "gae", "num_generations": 1, "trainer": Recorder}
GAMMA, LAM = 0.9, 0.7


def critic_of(trainer):
    return trainer._pipeline.credit.critic


def evaluation_batch(trainer):
    """A batch made by the trained model and critic, which it leaves as they are."""
    trainer.evaluate(trainer.train_dataset)
    return trainer.batches[-1]


def assert_follows_the_loop(trainer, batch, positions, payments, weights):
    """For each completion, `positions` has the tokens that the model wrote, and `payments` each reward's at those."""
    backbone = trainer.model.get_decoder()
    raw = torch.full((*batch["advantages"].shape, len(weights)), math.nan)
    for row, (own, paid) in enumerate(zip(positions, payments, strict=True)):
        ids, mask = (
            torch.cat([batch[f"prompt_{key}"][row], batch[f"completion_{key}"][row]]) for key in ("ids", "mask")
        )
        states = backbone(ids[mask.bool()][None]).last_hidden_state[0, batch["prompt_mask"][row].sum() - 1 :]
        values = critic_of(trainer).values([states[own]])
        for reward, column in enumerate(paid):
            raw[row, own, reward] = torch.tensor(plain_gae(column, values[:, reward].tolist(), GAMMA, LAM))
    expected = 0
    for reward, (weight, column) in enumerate(zip(weights, raw.unbind(-1), strict=True)):
        given = [[value for value in paid[reward] if value is not None] for paid in payments]
        if len({sum(values) for values in given if values}) == 1:
            continue  # A constant reward contributes nothing.
        present = column[~column.isnan()]
        expected += weight * ((column - present.mean()) / present.std()).nan_to_num(0)
    torch.testing.assert_close(batch["advantages"], expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"extra": {"peft_config": LoraConfig(lora_dropout=0.5)}}, id="lora"),
        pytest.param({"num_generations": 4, "gradient_accumulation_steps": 2}, id="groups"),
        pytest.param({"use_fast_path": False}, id="trl-path"),
    ],
)
def test_token_advantages_follow_a_plain_loop(tiny_model, tmp_path, options):
    rewards, weights = (low, wide, sometimes), [1.0, 0.25, -2.0]
    options = options | {
        "estimator_kwargs": {"gamma": GAMMA, "lam": LAM},
        "generation_kwargs": {"sequence_bias": [[[1], 3.5]]},
    }
    trainer = trained(
        tiny_model, tmp_path, rewards, reward_weights=weights, per_device_eval_batch_size=16, **PPO | options
    )
    assert not trainer._fast.reasons
    batch = evaluation_batch(trainer)
    completions = completions_in(batch)
    assert len(set(map(len, completions))) > 1 and None in sometimes(completions)
    payments = [[[None] * (len(ids) - 1) + reward([ids]) for reward in rewards] for ids in completions]
    assert_follows_the_loop(trainer, batch, [list(range(len(ids))) for ids in completions], payments, weights)


def test_turns_are_paid_at_their_last_token_and_tool_output_is_skipped(tiny_model, tmp_path):
    options = {"estimator_kwargs": {"gamma": GAMMA, "lam": LAM}, "per_device_eval_batch_size": 24}
    trainer = agent(tiny_model, tmp_path, estimator="gae", **options)
    trainer.train()
    batch = evaluation_batch(trainer)
    positions, payments = [], []
    for ids in completions_in(batch):
        turns = turns_in(ids)
        positions.append([position for turn in turns for position in turn])
        by_turn = zip(turns, key_value([ids])[0], strict=True)
        stepwise = [each for turn, value in by_turn for each in [None] * (len(turn) - 1) + [value]]
        payments.append([stepwise, [None] * (len(stepwise) - 1) + length([ids])])
    assert_follows_the_loop(trainer, batch, positions, payments, WEIGHTS)

    batch, logged_turns = (
        trainer.batches[0],
        [row for group in read_groups(tmp_path) for row in group["turns"]["advantages"]],
    )
    for ids, advantages, found in zip(completions_in(batch), batch["advantages"], logged_turns, strict=True):
        assert found == pytest.approx([advantages[turn].mean().item() for turn in turns_in(ids)], abs=1e-5)


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    return trained(tiny_model, tmp_path_factory.mktemp("run"), max_steps=3, **PPO)


def test_the_log_has_each_completions_mean_and_contributions_add_up(run):
    groups = list(read_groups(run.args.output_dir))
    means = torch.cat([batch["advantages"].sum(1) / batch["completion_mask"].sum(1) for batch in run.batches[:3]])
    assert [group["advantages"][0] for group in groups] == pytest.approx(means.tolist(), abs=1e-5)
    assert [sum(each[0] for each in group["contributions"].values()) for group in groups] == pytest.approx(
        means.tolist(), abs=1e-5
    )


def test_each_head_logs_how_it_did_before_learning_from_the_batch(run):
    for name in ("low", "wide"):
        losses, explained = logged(run, f"critic/{name}/loss"), logged(run, f"critic/{name}/explained_variance")
        assert len(losses) == len(explained) == 3
        assert (losses[0], explained[0]) == pytest.approx((1, 0), abs=1e-6)  # It starts by predicting the mean.
        assert explained[1] != 0


def test_a_rewards_units_do_not_matter(run, tiny_model, tmp_path):
    def huge(completion_ids, **_):
        return [1000 * each + 5000 for each in wide(completion_ids)]

    scaled = trained(tiny_model, tmp_path, (low, huge), max_steps=3, **PPO)
    for first, second in zip(run.batches[:3], scaled.batches, strict=True):
        torch.testing.assert_close(first["advantages"], second["advantages"], atol=1e-3, rtol=0)


def test_evaluation_leaves_the_critic_alone(run):
    before = deepcopy(critic_of(run).state_dict())
    assert "eval_critic/low/explained_variance" in run.evaluate(prompts(8))
    after = critic_of(run).state_dict()
    for part in ("units", "network", "optimizer"):
        torch.testing.assert_close(after[part], before[part], atol=0, rtol=0)


def test_a_reward_that_stops_varying_or_is_missing_contributes_nothing(tiny_model, tmp_path):
    def mastered(completion_ids, trainer_state, **_):
        return [0.7] * len(completion_ids) if trainer_state.global_step else low(completion_ids)

    def absent(completion_ids, **_):
        return [None] * len(completion_ids)

    trained(tiny_model, tmp_path, (wide, mastered, absent), **PPO)
    later = [group["contributions"] for group in read_groups(tmp_path) if group["step"] == 2]
    assert all(each["mastered"] == each["absent"] == [0] != each["wide"] for each in later) and later


@pytest.mark.parametrize("fast", [True, False])
def test_a_batch_that_is_all_masked_out_changes_nothing(tiny_model, tmp_path, fast):
    options = {"mask_truncated_completions": True, "generation_kwargs": {"min_new_tokens": 4, "suppress_tokens": [0]}}
    trainer = make_trainer(tiny_model, tmp_path, use_fast_path=fast, max_steps=1, **PPO, **options)
    before = weights_of(trainer)
    trainer.train()
    assert not trainer.batches[0]["completion_mask"].any()
    assert torch.equal(weights_of(trainer), before)
    assert critic_of(trainer).values([torch.randn(2, 32)]).tolist() == [[0, 0]] * 2


def test_only_the_critic_learns_during_its_warmup(tiny_model, tmp_path):
    trainer = trained(tiny_model, tmp_path, max_steps=3, critic_warmup_steps=2, **PPO)
    assert [norm > 0 for norm in logged(trainer, "grad_norm")] == [False, False, True]
    assert logged(trainer, "critic/wide/explained_variance")[1] != 0


def test_schedules_and_targets_set_the_weights(tiny_model, tmp_path):
    options = {
        "reward_schedules": {"low": {"type": "constant", "value": 0}},
        "reward_targets": {"wide": {"at_most": 1}},
    }
    trained(tiny_model, tmp_path, max_steps=1, **PPO, **options)
    groups = list(read_groups(tmp_path))
    assert all(group["contributions"]["low"] == [0] for group in groups)
    assert min(groups, key=lambda group: group["advantages"])["rewards"]["wide"] == max(
        group["rewards"]["wide"] for group in groups
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"importance_sampling_level": "sequence"}, "would average away"),
        ({"loss_type": "rover"}, "has its own target"),
        ({"reward_noise": {"low": {"false_positive_rate": 0.1}}}, "cancel the correction"),
        ({"recorded_rollouts": "dump.jsonl"}, "Use an estimator without a critic"),
        ({"critic_warmup_steps": 2}, "would never be trained"),
        ({"critic_warmup_steps": -1}, "critic_warmup_steps must be at least 0"),
        ({"critic_learning_rate": 0}, "critic_learning_rate must be above 0"),
        ({"estimator_kwargs": {"lam": 1.5}}, "lam must be at most 1"),
        ({"estimator_kwargs": {"gamma": 0.9}, "estimator": "gdpo"}, "'gamma' does not apply to 'gdpo'"),
    ],
)
def test_bad_options_are_refused_before_the_model_loads(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        make_trainer("no-such-model", tmp_path, **{"estimator": "ppo"} | options)


def test_a_discount_makes_no_signal_of_a_constant_reward(tiny_model, tmp_path):
    def constant(prompts, **_):
        return [1.0] * len(prompts)

    options = {"estimator_kwargs": {"gamma": GAMMA}, "max_completion_length": 40, "max_steps": 1}
    [batch] = trained(tiny_model, tmp_path, [constant], **PPO, **options).batches
    assert len(set(map(len, completions_in(batch)))) > 1 and not batch["advantages"].any()
