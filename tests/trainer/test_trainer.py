import copy
import itertools
import pickle

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen3_chat_template

from builders.tokenizer import tiny_tokenizer
from tests.estimators.rows import KINDS
from tests.trainer.helpers import (
    Recorder,
    completions_in,
    logged,
    low,
    make_config,
    make_trainer,
    prompts,
    reward_matrix,
    sometimes,
    trained,
    weights_of,
    wide,
)
from trl_multiadv import MultiAdvTrainer, compute_advantages, rewards
from trl_multiadv.estimators.registry import ESTIMATORS

# Adam turns the rounding of a zero gradient into a full step, which would hide what is being compared.
SGD = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "reward_weights": [1.0, 0.5]}


@pytest.fixture(scope="module")
def stock(tiny_model, tmp_path_factory):
    def run(**options):
        folder = tmp_path_factory.mktemp("stock")
        return weights_of(trained(tiny_model, folder, trainer=GRPOTrainer, config=GRPOConfig, **SGD, **options))

    return {"reward_sum": run(), "gdpo": run(multi_objective_aggregation="normalize_then_sum")}


@pytest.mark.parametrize("name", ["reward_sum", "gdpo"])
def test_weights_move_as_in_stock_trl(tiny_model, tmp_path, stock, name):
    ours = trained(tiny_model, tmp_path, estimator=name, estimator_kwargs={"eps": 1e-4}, use_fast_path=False, **SGD)
    torch.testing.assert_close(weights_of(ours), stock[name], atol=1e-6, rtol=0)
    assert (stock["reward_sum"] - stock["gdpo"]).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["advantage_sum", "dvao", "shrinkage"])
def test_other_estimators_move_the_weights_differently(tiny_model, tmp_path, stock, name):
    ours = weights_of(trained(tiny_model, tmp_path, estimator=name, use_fast_path=False, **SGD))
    assert min((ours - theirs).abs().max() for theirs in stock.values()) > 1e-4


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_loss_and_the_table_get_the_estimators_advantages(tiny_model, tmp_path, name):
    functions, weights = (low, wide, sometimes), [1.0, 0.25, 2.0]
    trainer = trained(tiny_model, tmp_path, functions, trainer=Recorder, estimator=name, reward_weights=weights)
    batch = trainer.batches[-1]
    expected = compute_advantages(
        reward_matrix(functions, completions_in(batch)).view(4, 4, 3), name, weights
    ).flatten()
    torch.testing.assert_close(batch["advantages"], expected)
    torch.testing.assert_close(trainer.micro_batches[-1]["advantages"].sort().values, expected.sort().values)
    assert list(trainer._logs["advantages"]) == pytest.approx(expected.tolist())


@pytest.mark.parametrize("name", ["gdpo", "decoupled_shrinkage"])
def test_gspo_with_kl_takes_the_same_steps_on_the_fast_path(tiny_model, tmp_path, name):
    class SameCompletions(MultiAdvTrainer):
        def _generate_single_turn(self, *args, **kwargs):
            return GRPOTrainer._generate_single_turn(self, *args, **kwargs)

    gspo = {"importance_sampling_level": "sequence", "loss_type": "grpo", "beta": 0.1, "num_iterations": 2}
    fast, plain = (
        trained(tiny_model, tmp_path, trainer=SameCompletions, estimator=name, use_fast_path=on, **gspo, **SGD)
        for on in (True, False)
    )
    torch.testing.assert_close(weights_of(fast), weights_of(plain), atol=1e-5, rtol=0)
    assert logged(fast, "kl")[-1] == pytest.approx(logged(plain, "kl")[-1], rel=1e-2)
    assert logged(fast, "kl")[-1] > 0


def test_lora_on_chat_prompts_saves_an_adapter_for_plain_peft(tiny_model, tmp_path):
    chats = Dataset.from_dict({"prompt": [[{"role": "user", "content": f"q{index}"}] for index in range(8)]})
    extra = {"peft_config": LoraConfig(target_modules="all-linear"), "eval_dataset": chats}
    options = {"eval_strategy": "steps", "eval_steps": 2, "num_generations_eval": 1, "gradient_checkpointing": True}
    trainer = trained(tiny_model, tmp_path, dataset=chats, extra=extra, save_strategy="steps", save_steps=2, **options)
    assert logged(trainer, "eval_frac_reward_zero_std") == [1]

    ids = torch.tensor([[5, 6, 7]])
    base = AutoModelForCausalLM.from_pretrained(tiny_model)
    untrained = base(ids).logits
    loaded = PeftModel.from_pretrained(base, tmp_path / "checkpoint-2")(ids).logits
    torch.testing.assert_close(loaded, trainer.model.eval()(ids).logits)
    assert not torch.allclose(loaded, untrained, atol=1e-3)


def test_a_plain_config_works_and_the_argument_wins(tiny_model, tmp_path):
    def first_reward(rewards, weights):
        return rewards[..., 0]

    for config in ({"config": GRPOConfig}, {"estimator": "dvao"}):
        trainer = trained(tiny_model, tmp_path, trainer=Recorder, extra={"estimator": first_reward}, **config)
        batch = trainer.batches[-1]
        assert batch["advantages"].tolist() == pytest.approx(low(completions_in(batch)))


@pytest.mark.parametrize(
    ("options", "times"),
    [({"config": GRPOConfig}, 1), ({"config": GRPOConfig, "extra": {"estimator": "gdpo"}}, 0), ({}, 0)],
)
def test_a_plain_config_is_told_once_that_the_algorithm_changed(tiny_model, tmp_path, caplog, options, times):
    trained(tiny_model, tmp_path, max_steps=1, **options)
    assert caplog.text.count("estimator='reward_sum' for TRL's algorithm") == times


def test_a_config_with_a_lambda_can_be_saved_and_copied(tmp_path):
    config = make_config(tmp_path, estimator=lambda rewards, weights: rewards @ weights)
    assert pickle.loads(pickle.dumps(config)).estimator == "<lambda>"
    assert '"estimator": "<lambda>"' in config.to_json_string()
    assert copy.deepcopy(config).estimator is copy.copy(config).estimator is config.estimator


def test_rewards_with_one_name_stay_apart(tiny_model, tmp_path):
    def constant(value, name):
        def reward(completions, **_):
            return [value] * len(completions)

        reward.__name__ = name
        return reward

    trainer = trained(tiny_model, tmp_path, [constant(1, "r"), constant(2, "r"), constant(3, "r_2")], max_steps=1)
    assert [logged(trainer, f"rewards/{name}/mean") for name in ("r", "r_3", "r_2")] == [[1], [2], [3]]


def test_async_rewards_and_reward_models_work_and_the_callers_list_is_kept(tiny_model, tmp_path):
    async def slow(completion_ids, **_):
        return low(completion_ids)

    AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1).save_pretrained(tmp_path / "judge")
    make_trainer(tiny_model, tmp_path).processing_class.save_pretrained(tmp_path / "judge")
    functions = [slow, low, str(tmp_path / "judge")]
    trainer = MultiAdvTrainer(tiny_model, functions, make_config(tmp_path, max_steps=1), prompts())
    trainer.train()
    assert functions[2] == str(tmp_path / "judge")
    assert logged(trainer, "rewards/slow/mean") == logged(trainer, "rewards/low/mean")
    assert logged(trainer, "rewards/judge/share")[0] > 0


@pytest.mark.filterwarnings("ignore:You are using 'environment_factory'")
def test_an_environments_own_reward_is_one_more_column(tiny_model, tmp_path):
    numbers = itertools.count()

    class Game:
        def reset(self, **_):
            self.number = next(numbers)

        def get_reward(self):
            return float(self.number % 4)

    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = qwen3_chat_template
    chats = Dataset.from_dict({"prompt": [[{"role": "user", "content": "q"}]] * 4})
    extra = {"environment_factory": Game, "processing_class": tokenizer}
    options = {"estimator": "dr_grpo", "reward_weights": [0.0], "max_steps": 1, "trainer": Recorder}
    trainer = trained(tiny_model, tmp_path, [low], chats, extra=extra, **options)
    assert trainer.batches[0]["advantages"].tolist() == [-1.5, -0.5, 0.5, 1.5] * 4
    assert logged(trainer, "rewards/Game/share") == [1]


def test_a_gate_is_computed_once_per_batch(tiny_model, tmp_path):
    calls = []

    def gate(completion_ids, **_):
        calls.append(len(completion_ids))
        return [float(ids[0] % 2) for ids in completion_ids]

    trained(tiny_model, tmp_path, [rewards.only_if(low, gate), gate])
    assert calls == [16, 16]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "dvoa"}, "Did you mean 'dvao'"),
        ({"estimator": "rloo", "estimator_kwargs": {"eps": 1}}, "does not apply"),
        ({"estimator_kwargs": {"scale": ["none"]}}, "1 values for 2 rewards"),
        ({"reward_weights": [1.0]}, "1 weights for 2 reward functions"),
        ({"reward_weights": [1.0, float("inf")]}, "finite"),
        ({"scale_rewards": "none"}, "estimator='dr_grpo' does the same"),
        ({"scale_rewards": "batch"}, "'reward_sum' with estimator_kwargs={'scale': 'batch'}"),
        ({"multi_objective_aggregation": "normalize_then_sum"}, "estimator='gdpo'"),
        ({"rewards": [low, 3]}, r"reward_funcs\[1\] is 3"),
        ({"reward_schedules": {"lo": {"type": "constant"}}}, "Did you mean 'low'"),
        ({"reward_noise": {"low": {"false_positive_rate": 0.1}}}, "cancels the correction"),
        ({"estimator": "maxrl", "reward_targets": {"wide": {"at_most": 3}}}, "gives 'wide' a negative weight"),
        ({"dynamic_sampling_reward": "low"}, "no effect without dynamic_sampling=True"),
        ({"dynamic_sampling": True, "dynamic_sampling_reward": "wid"}, "Did you mean 'wide'"),
        ({"dynamic_sampling": True, "dynamic_sampling_rounds": 0}, "at least 1"),
        ({"dynamic_sampling": True, "dataset": prompts().to_iterable_dataset()}, "streaming"),
        ({"loss_type": "pacs", "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}, "multiple of"),
        ({"loss_type": "pacs", "reward_weights": [1.0, -1.0]}, "cannot be negative"),
        ({"loss_type": "pacs", "reward_noise": {"low": {}}}, "as labels"),
        ({"loss_type": "pacs", "estimator": "dvao"}, "has its own target"),
        ({"loss_type": "rover", "beta": 0.1}, "`beta` would have no effect"),
    ],
)
def test_bad_settings_are_refused_before_the_model_loads(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        make_trainer(str(tmp_path / "no-such-model"), tmp_path, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("name", KINDS)
def test_cuda_bfloat16_lora(tiny_model, tmp_path, name):
    options = {"use_cpu": False, "bf16": True, "extra": {"peft_config": LoraConfig()}, "trainer": Recorder}
    batch = trained(tiny_model, tmp_path, estimator=name, **options).batches[-1]
    expected = compute_advantages(reward_matrix((low, wide), completions_in(batch)).view(4, 4, 2), name)
    torch.testing.assert_close(batch["advantages"], expected.flatten().cuda())
