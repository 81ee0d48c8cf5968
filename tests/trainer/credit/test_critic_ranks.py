"""PPO on two real ranks. As a script, this file is what each rank runs for the comparison with one process."""

import json
import sys
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tests.trainer.distributed.launching import finish, start
from tests.trainer.distributed.test_launch_configs import DEEPSPEED, write_recipe
from tests.trainer.helpers import low, make_trainer, prompts, sometimes, weights_of, wide
from trl_multiadv.runs.reward_log import read_groups

pytestmark = pytest.mark.slow


def scripted_run(model, folder, rows, checkpoint=None):
    """A completion depends only on its prompt and the step, whichever rank has it."""
    options = {"estimator": "gae", "estimator_kwargs": {"lam": 0.8}, "num_generations": 1, "optim": "sgd"}
    options |= {"per_device_train_batch_size": rows, "per_device_eval_batch_size": rows, "max_steps": 4}
    trainer = make_trainer(model, folder, (low, wide, sometimes), save_strategy="steps", save_steps=2, **options)

    def generate(input_ids, **_):
        keys = input_ids.sum(1, keepdim=True) + 7 * trainer.state.global_step
        tokens, place = keys * torch.tensor([3, 5, 11, 13]) % 97 + 3, torch.arange(4) - keys % 5
        return torch.cat([input_ids, tokens.masked_fill(place == 0, 1).masked_fill(place > 0, 0)], dim=1)

    trainer.model.generate = generate
    trainer.train(checkpoint)
    figures = trainer.evaluate(prompts(11))  # Two ranks pad the last batch.
    critic = trainer._pipeline.credit.critic.values([torch.eye(32)])
    return {"model": weights_of(trainer), "critic": critic, "loss": figures["eval_critic/wide/loss"]}


def test_two_ranks_equal_one_and_resume_exactly(tiny_model, tmp_path):
    status, output = finish(start("multi_gpu", __file__, tiny_model, tmp_path))
    assert status == 0, output
    alone = scripted_run(tiny_model, tmp_path / "one", rows=8)
    for rank in range(2):
        whole, resumed = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(whole, alone, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    one, two = ([group["advantages"][0] for group in read_groups(tmp_path / name)] for name in ("one", "two"))
    assert len(one) == 32 and two == pytest.approx(one, abs=1e-3)


@pytest.mark.parametrize("config", ["fsdp2", *(pytest.param(name, marks=DEEPSPEED) for name in ("zero2", "zero3"))])
def test_trains_with_a_sharded_model(tiny_model, tmp_path, config):
    lora = {"use_peft": True, "lora_target_modules": "all-linear", "bf16": True, "dtype": "bfloat16"}
    recipe, run = write_recipe(tiny_model, tmp_path, estimator="gae", num_generations=1, **lora), tmp_path / "run"
    status, output = finish(start(config, "tests/trainer/distributed/train_anywhere.py", "--config", recipe))
    assert status == 0, output
    assert json.loads((run / "trainer_state.json").read_text())["log_history"][-1]["critic/low/explained_variance"]
    assert torch.load(run / "checkpoint-2/multiadv_critic.pt")["units"]["batches"].tolist() == [2, 2]
    base, ids = AutoModelForCausalLM.from_pretrained(tiny_model), torch.tensor([[5, 6, 7]])
    before = base(ids).logits
    assert 0.01 < (PeftModel.from_pretrained(base, run)(ids).logits - before).abs().max() < 10


if __name__ == "__main__":
    model, folder = sys.argv[1], Path(sys.argv[2]) / "two"
    runs = [scripted_run(model, folder, 4, checkpoint) for checkpoint in (None, folder / "checkpoint-2")]
    torch.save(runs, folder.parent / f"{torch.distributed.get_rank()}.pt")
