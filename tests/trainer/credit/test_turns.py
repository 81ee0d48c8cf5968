import pytest
import torch
from trl import GRPOConfig, GRPOTrainer

from tests.estimators.rows import KINDS
from tests.trainer.agents import REWARDS, SCRIPT, agent, assert_follows_the_loop, key_value, length, turns_in
from tests.trainer.helpers import Recorder, completions_in, logged, low, make_trainer, sometimes, trained, weights_of
from trl_multiadv import rewards
from trl_multiadv.analysis.curves import read_curves
from trl_multiadv.analysis.replay.sources import read_source
from trl_multiadv.runs.reward_log import read_groups
from trl_multiadv.runs.training_log import Curve, read_training_log


def first_batch(trainer):
    return trainer._generate_and_score_completions([trainer.train_dataset[row // 4] for row in range(16)])


def as_one_turn(reward):
    return rewards.per_turn(lambda **batch: [[value] for value in reward(**batch)])


@pytest.mark.parametrize("name", KINDS)
def test_each_token_gets_its_turns_advantage(tiny_model, tmp_path, name):
    assert_follows_the_loop([first_batch(agent(tiny_model, tmp_path, estimator=name))], name)


@pytest.mark.parametrize("name", KINDS)
def test_one_turn_is_the_ordinary_estimator(tiny_model, tmp_path, name):
    whole, turn = (
        first_batch(make_trainer(tiny_model, tmp_path, [low, reward], estimator=name))
        for reward in (sometimes, as_one_turn(sometimes))
    )
    assert whole["advantages"].any()
    assert torch.equal(turn["advantages"], whole["advantages"][:, None] * whole["completion_mask"])


def test_one_turn_takes_the_ordinary_step_on_the_fast_path(tiny_model, tmp_path):
    options = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, "optim": "sgd"}
    whole, turn = (trained(tiny_model, tmp_path, [reward], **options) for reward in (low, as_one_turn(low)))
    assert logged(turn, "fast_path/frac_rows_skipped")
    torch.testing.assert_close(weights_of(turn), weights_of(whole), atol=1e-6, rtol=0)


def test_the_gradient_is_that_of_each_turns_advantage_in_trimmed_micro_batches(tiny_model, tmp_path):
    options = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, "optim": "sgd", "max_grad_norm": 0}
    trainer, plain = agent(tiny_model, tmp_path, **options), agent(tiny_model, tmp_path).model
    trainer.train()
    (batch,) = trainer.batches
    ids, width = torch.cat([batch["prompt_ids"], batch["completion_ids"]], 1), batch["completion_ids"].size(1)
    logps = plain(ids).logits[:, -width - 1 : -1].log_softmax(-1).gather(2, ids[:, -width:, None])[..., 0]
    ((logps * batch["advantages"]).sum() / batch["num_items_in_batch"]).backward()
    expected = torch.cat([(each + 1e-2 * each.grad).detach().flatten() for each in plain.parameters()])
    assert max(each.grad.abs().max() for each in plain.parameters()) > 1e-2
    torch.testing.assert_close(weights_of(trainer), expected, atol=1e-6, rtol=0)


def test_logged_shares_and_the_log_attribute_each_turn(tiny_model, tmp_path):
    trainer = agent(tiny_model, tmp_path)
    trainer.train()
    (batch,), groups = trainer.batches, list(read_groups(tmp_path))
    completions, sizes = completions_in(batch), {"key_value": 0.0, "length": 0.0}
    for row, (ids, steps) in enumerate(zip(completions, key_value(completions), strict=True)):
        group, place = groups[row // 4], row % 4
        advantages = [batch["advantages"][row, turn[0]].item() for turn in turns_in(ids)]
        parts = {name: values[place] for name, values in group["turns"]["contributions"].items()}
        assert group["turns"]["rewards"]["key_value"][place] == steps
        assert group["turns"]["advantages"][place] == pytest.approx(advantages, abs=1e-6)
        assert list(map(sum, zip(*parts.values(), strict=True))) == pytest.approx(advantages, abs=1e-5)
        assert group["advantages"][place] == pytest.approx(sum(advantages) / len(advantages), abs=1e-5)
        sizes = {name: size + sum(map(abs, parts[name])) for name, size in sizes.items()}
    share = sizes["key_value"] / sum(sizes.values())
    assert logged(trainer, "rewards/key_value/share") == pytest.approx([share])
    assert read_curves(tmp_path)["shares"]["key_value"].tolist() == pytest.approx([share])
    in_report = {name: read_training_log(tmp_path).parts[Curve("size", name)][0][1, 0] for name in sizes}
    assert in_report == pytest.approx(sizes)
    sums = [torch.nan if total is None else total for total in REWARDS[0](completion_ids=completions)]
    assert read_source(tmp_path).values[:, 0].tolist() == pytest.approx(sums, nan_ok=True)


def test_stock_trl_trains_on_the_sum(tiny_model, tmp_path):
    def ones(completions, **_):
        return [[1 for message in each if message["role"] == "assistant"] for each in completions]

    stock = agent(tiny_model, tmp_path, [rewards.per_turn(ones)], SCRIPT[2:], trainer=GRPOTrainer, config=GRPOConfig)
    stock.train()
    assert logged(stock, "rewards/ones/mean") == [4]


@pytest.mark.parametrize("limit", [8, 10, 13])
def test_turns_are_the_assistants_messages_however_a_completion_is_cut_off(tiny_model, tmp_path, limit):
    def keys(completions, **_):
        return [[len(str(turn)) for turn in each if turn["role"] == "assistant"] for each in completions]

    options = {"max_completion_length": limit, "mask_truncated_completions": True}
    batch = first_batch(agent(tiny_model, tmp_path, [rewards.per_turn(keys)], **options))
    masked = ~batch["completion_mask"].any(1)
    assert masked.any() and not batch["advantages"][masked].any() and batch["advantages"].any()


def test_dynamic_sampling_keeps_each_completions_turns(tiny_model, tmp_path):
    options = {"dynamic_sampling": True, "dynamic_sampling_reward": "key_value", "estimator": "rloo"}
    trainer = agent(tiny_model, tmp_path, script=SCRIPT[:2] * 8 + SCRIPT[2:], **options)
    trainer.train()
    assert logged(trainer, "dynamic_sampling/rounds")[0] > 1
    assert_follows_the_loop(trainer.batches, "rloo")


def test_equal_sums_earned_in_different_turns_are_signal(tiny_model, tmp_path):
    def sooner_or_later(completions, **_):
        return [[row % 2, 1 - row % 2, 0, 0] for row in range(len(completions))]

    options = {"dynamic_sampling": True, "estimator": "dr_grpo"}
    trainer = agent(tiny_model, tmp_path, [rewards.per_turn(sooner_or_later)], SCRIPT[2:], **options)
    trainer.train()
    assert (logged(trainer, "dynamic_sampling/rounds"), logged(trainer, "frac_reward_zero_std")) == ([1], [0])
    assert next(read_groups(tmp_path))["turns"]["advantages"] == [[0, 0.5, 0, 0], [0, -0.5, 0, 0]] * 2


def test_a_run_resumes_in_the_middle_of_a_batch_and_evaluates(tiny_model, tmp_path):
    options = {"per_device_train_batch_size": 4, "steps_per_generation": 2, "max_steps": 4, "save_strategy": "steps"}
    whole, resumed = (agent(tiny_model, tmp_path, save_steps=1, **options) for _ in range(2))
    whole.train()
    resumed.train(tmp_path / "checkpoint-1")
    assert torch.equal(weights_of(whole), weights_of(resumed))
    assert 0 < whole.evaluate(whole.train_dataset.select([0, 1]))["eval_rewards/key_value/share"] < 1
    assert_follows_the_loop(whole.batches[-1:], "gdpo")


def test_a_gated_reward_and_a_custom_estimator_keep_the_turns(tiny_model, tmp_path):
    def steps(completions, **_):
        return [[1, 2, 3, 4]] * len(completions)

    gated = rewards.only_if(rewards.per_turn(steps), lambda completions, **_: [1, 0] * (len(completions) // 2))
    extra = {"estimator": lambda rewards, weights: rewards.sum(-1)}
    agent(tiny_model, tmp_path, [gated], SCRIPT[2:], extra).train()
    assert next(read_groups(tmp_path))["turns"]["advantages"] == [[10, 9, 7, 4], [0, 0, 0, 0]] * 2


def test_a_wrong_number_of_turns_is_named(tiny_model, tmp_path):
    with pytest.raises(ValueError, match=r"'<lambda>' returned 1 number.* completion 0, which has 4 assistant turn"):
        agent(tiny_model, tmp_path, [length, as_one_turn(low)], SCRIPT[2:]).train()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss_type": "pacs"}, "'pacs' has one target for a whole completion.*'key_value'"),
        ({"loss_type": "rover"}, "'rover' has one target for a whole completion"),
        ({"importance_sampling_level": "sequence"}, "average the turns' advantages away"),
        ({"estimator": "rloo", "reward_noise": {"key_value": {"false_positive_rate": 0.1}}}, "sums of 'key_value'"),
    ],
)
def test_what_cannot_credit_turns_is_refused_before_the_model_loads(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        make_trainer("no-such-model", tmp_path, REWARDS, trainer=Recorder, **options)
