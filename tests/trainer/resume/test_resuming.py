import json
import shutil

import pytest
import torch
import transformers
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from tests.trainer.helpers import low, make_trainer, prompts, rare, sometimes, trained, weights_of, wide
from trl_multiadv.runs.checkpoints import last_complete_checkpoint
from trl_multiadv.runs.reward_log import read_groups

SAVING = {"save_strategy": "steps", "save_steps": 1}
SMALL = {"per_device_train_batch_size": 4}
CURRICULUM = {"wide": {"type": "curriculum", "after": "low", "threshold": 0.1, "window": 3}}


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        pytest.param((2, 4, 6, 7), {"num_generations": 2, "per_device_train_batch_size": 8}, id="epochs"),
        pytest.param((6,), {"use_fast_path": False}, id="trl-path"),
        pytest.param((5,), {"extra": {"peft_config": LoraConfig(lora_dropout=0.1)}, "beta": 0.1}, id="lora"),
        pytest.param((1, 4, 6), {**SMALL, "steps_per_generation": 2, "num_iterations": 2}, id="reused-batch"),
        pytest.param(
            (3, 4),
            {**SMALL, "steps_per_generation": 2, "gradient_accumulation_steps": 3, "dataset": prompts(4)},
            id="odd",
        ),
        pytest.param((2, 5), {"reward_schedules": CURRICULUM}, id="curriculum"),
        pytest.param((3,), {"reward_targets": {"wide": {"at_most": 5}}, "estimator": "rloo"}, id="targets"),
        pytest.param((5,), {"dynamic_sampling": True, "rewards": (rare,)}, id="dynamic-sampling"),
        pytest.param((3,), {"loss_type": "pacs", "rewards": (low,), "num_iterations": 2}, id="pacs"),
        pytest.param((4,), {"eval_strategy": "epoch", "extra": {"eval_dataset": prompts(2)}}, id="evaluation"),
    ],
)
@pytest.mark.long
def test_resumed_run_equals_the_uninterrupted_one(tiny_model, tmp_path, steps, options):
    whole = trained(tiny_model, tmp_path, max_steps=7, **SAVING, **options)
    log = list(read_groups(tmp_path))
    for step in steps:
        resumed = make_trainer(tiny_model, tmp_path, max_steps=7, **SAVING, **options)
        resumed.train(tmp_path / f"checkpoint-{step}")
        assert torch.equal(weights_of(resumed), weights_of(whole)), step
        assert list(read_groups(tmp_path)) == log


@pytest.mark.parametrize("stage", ["_save_optimizer_and_scheduler", "_save_rng_state"])
def test_a_save_that_is_cut_short_is_passed_over(tiny_model, tmp_path, monkeypatch, stage):
    options = {"max_steps": 4, "save_total_limit": 1, **SAVING}
    whole = trained(tiny_model, tmp_path / "whole", **options)
    original = getattr(transformers.Trainer, stage)

    def die_at_step_3(self, *args):
        if self.state.global_step == 3:
            raise KeyboardInterrupt
        original(self, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transformers.Trainer, stage, die_at_step_3)
        trained(tiny_model, tmp_path / "cut", **options)
    resumed = make_trainer(tiny_model, tmp_path / "cut", **options)
    with pytest.raises(ValueError, match="its save did not finish"):
        resumed.train(tmp_path / "cut" / "checkpoint-3")
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(weights_of(resumed), weights_of(whole))
    assert list(read_groups(tmp_path / "cut")) == list(read_groups(tmp_path / "whole"))


@pytest.fixture(scope="module")
def finished(tiny_model, tmp_path_factory):
    return trained(tiny_model, tmp_path_factory.mktemp("finished"), **SAVING).args.output_dir


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize("name", ["optimizer.pt", "model.safetensors", "trainer_state.json", "multiadv_state.json"])
def test_a_truncated_file_makes_a_checkpoint_incomplete(run, name):
    assert last_complete_checkpoint(run) == str(run / "checkpoint-2")
    (run / "checkpoint-2" / name).write_bytes((run / "checkpoint-2" / name).read_bytes()[:50])
    assert last_complete_checkpoint(run) == str(run / "checkpoint-1")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"estimator": "dvao"}, "estimator gdpo is now dvao"),
        ({"rewards": (wide, sometimes)}, "rewards ['low', 'wide'] is now ['wide', 'sometimes']"),
        ({"reward_weights": [1, 0.1]}, "reward_weights [1.0, 1.0] is now [1.0, 0.1]"),
        ({}, None),
    ],
)
def test_other_settings_are_pointed_out(tiny_model, run, caplog, options, words):
    make_trainer(tiny_model, run, max_steps=3, **options).train(True)
    assert words in caplog.text if words else "Resuming" not in caplog.text


def test_a_newer_format_is_refused(tiny_model, run):
    (run / "checkpoint-2" / "multiadv_state.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ValueError, match="format version 2"):
        make_trainer(tiny_model, run).train(True)


def test_a_checkpoint_of_stock_trl_can_be_taken_over(tiny_model, tmp_path, caplog):
    trained(tiny_model, tmp_path, trainer=GRPOTrainer, config=GRPOConfig, **SAVING)
    make_trainer(tiny_model, tmp_path, max_steps=3).train(True)
    assert {group["step"] for group in read_groups(tmp_path)} == {3}
    assert "was not saved by trl-multiadv" in caplog.text


def test_a_fresh_run_keeps_the_earlier_log(tiny_model, run):
    earlier = (run / "reward_log.jsonl").read_text()
    trained(tiny_model, run, max_steps=1)
    assert (run / "reward_log.jsonl.replaced-1").read_text() == earlier
    assert len(list(read_groups(run))) == 4
