import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback

from tests.trainer.distributed.launching import finish, start
from tests.trainer.helpers import logged, low, make_trainer, prompts, trained, weights_of, wide
from trl_multiadv import rewards
from trl_multiadv.runs.reward_log import read_groups

# Two steps are too few for this bound, and twelve are enough.
SHORT = {"rewards": [low], "reward_targets": {"low": {"at_least": 0.62}}, "dataset": prompts(96), "learning_rate": 0.02}
SHORT |= {"ensure_targets_steps": 40, "validation_size": 32, "per_device_eval_batch_size": 128}


@pytest.mark.parametrize("lora", [False, pytest.param(True, marks=pytest.mark.long)])
def test_it_trains_on_until_the_targets_are_met_and_resumes_to_the_same_model(tiny_model, tmp_path, lora):
    def build(folder):
        torch.manual_seed(0)
        extra = {"peft_config": LoraConfig(target_modules=["v_proj"], modules_to_save=["lm_head"])} if lora else {}
        return make_trainer(tiny_model, tmp_path / folder, extra=extra, save_strategy="steps", save_steps=1, **SHORT)

    class Stop(TrainerCallback):
        def on_save(self, args, state, control, **_):
            if state.global_step == 3:
                raise KeyboardInterrupt

    (whole := build("whole")).train()
    assert whole.ensured["met"] and whole.ensured["extra_steps"] == whole.state.global_step - 2 > 1
    assert whole.score_held_out(prompts(200).select(range(100, 200)), num_generations=4).rewards.mean() > 0.62
    assert logged(whole, "learning_rate")[:3] == pytest.approx([0.02, 0.01, 0.008])

    (stopped := build("stopped")).add_callback(Stop())
    with pytest.raises(KeyboardInterrupt):
        stopped.train()
    (resumed := build("elsewhere")).train(tmp_path / "stopped/checkpoint-3")
    assert resumed.ensured == whole.ensured and torch.equal(weights_of(resumed), weights_of(whole))


def test_validation_prompts_are_never_trained_on_and_a_hopeless_target_is_said_to_be_missed(
    tiny_model, tmp_path, caplog
):
    options = {"reward_targets": {"low": {"at_least": 5}}, "ensure_targets_steps": 3, "validation_size": 8}
    trainer = trained(tiny_model, tmp_path, **SHORT | options | {"dataset": prompts(16), "log_reward_text": True})
    seen = {group["prompt"] for group in read_groups(tmp_path)}
    assert seen == set(prompts(16)["prompt"]) - set(trainer.eval_dataset["prompt"]) and len(seen) == 8
    assert [trainer.ensured[key] for key in ("met", "how", "extra_steps")] == [False, "more_steps", 3]
    assert "The targets were not shown to be met" in caplog.text


def test_start_is_measured_once_and_kept_in_checkpoints(tiny_model, tmp_path):
    options = {"reward_targets": {"low": {"at_most": "0.5 * start"}}, "save_strategy": "steps"}
    first = trained(tiny_model, tmp_path, per_device_eval_batch_size=64, **options)
    make_trainer(tiny_model, tmp_path, max_steps=3, **options).train(True)
    (bound,) = {group["targets"]["low"]["at_most"] for group in read_groups(tmp_path)}
    untrained = make_trainer(tiny_model, tmp_path).score_held_out(prompts(), num_generations=16).rewards[..., 0].mean()
    assert bound == pytest.approx(untrained.item() / 2, abs=0.05) and logged(first, "rewards/low/weight")[0] < 0


def test_each_task_is_pushed_towards_its_own_bound(tiny_model, tmp_path):
    rows = prompts(24).add_column("task", ["up", "down", "free"] * 8)
    targets = {"low": {"at_least": {"up": 0.9}, "at_most": {"down": 0.1}}}
    options = {"task_column": "task", "task_shares": {"up": 1, "down": 1, "free": 1}, "reward_targets": targets}
    trained(tiny_model, tmp_path, [low], rows, per_device_train_batch_size=24, **options)
    agreement = {"up": 0, "down": 0, "free": 0}
    for group in read_groups(tmp_path):
        agreement[group["task"]] += torch.tensor(group["advantages"]) @ torch.tensor(group["rewards"]["low"])
    assert agreement["down"] < agreement["free"] == 0 < agreement["up"]


@pytest.mark.long
def test_a_kl_budget_finds_beta_and_is_judged_on_validation_prompts(tiny_model, tmp_path):
    options = {"max_steps": 30, "rewards": [low], "dataset": prompts(96), "per_device_eval_batch_size": 128}
    free = trained(tiny_model, tmp_path, beta=1e-6, **options)
    held = trained(tiny_model, tmp_path, kl_at_most=0.05, **options)
    assert min(logged(free, "kl")[-5:]) > 0.2 and max(logged(held, "beta")) > 1
    assert held.ensured["met"] and 0.005 < held.ensured["validation"]["kl"] < 0.05
    assert held.evaluate(prompts(64))["eval_kl"] == pytest.approx(held.ensured["validation"]["kl"], rel=0.3)


@pytest.mark.parametrize(("bound", "best"), [(2.5, 2), (0.5, None)])
def test_the_best_checkpoint_is_the_best_of_those_that_meet_the_targets(tiny_model, tmp_path, caplog, bound, best):
    def step(completions, trainer_state, **_):
        return [trainer_state.global_step] * len(completions)

    options = {"eval_strategy": "steps", "save_strategy": "steps", "save_steps": 1, "load_best_model_at_end": True}
    options |= {"reward_targets": {"step_2": {"at_most": bound}}, "max_steps": 3, "extra": {"eval_dataset": prompts(2)}}
    assert trained(tiny_model, tmp_path, [step, step], **options).state.best_global_step == best
    assert ("No checkpoint met the targets" in caplog.text) == (best is None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_targets": {"low": {"at_most": "half of start"}}}, r"a multiple such as `0.7 \* start`"),
        ({"reward_targets": {"low": {"at_most": {"math": 1}}}}, "needs a mixture or `task_column`"),
        (
            {"reward_targets": {"low": {"at_most": {"mth": 1}}}, "task_column": "task"},
            "'mth', which is no task. Did you mean 'math'",
        ),
        ({"ensure_targets_steps": 5, "ensure_targets": False}, "no effect"),
        ({"validation_size": 16}, "leaves nothing of the training data"),
        ({"validation_size": 4, "extra": {"eval_dataset": prompts(2)}}, "validation_size would have no effect"),
        ({"validation_size": 4, "dataset": prompts().to_iterable_dataset()}, "Give eval_dataset"),
        ({"reward_targets": {"low": {"at_most": 1, "tolerance": 0.1}}}, "goes with a bound that uses `start`"),
        ({"kl_at_most": 0}, "kl_at_most must be above 0"),
        ({"kl_at_most": 0.1, "sync_ref_model": True}, "measured from the starting model"),
        (
            {"rewards": [rewards.only_if(wide, low)], "reward_targets": {"wide_if_low": {"at_most": 4}}},
            "Failing the gate scores 0",
        ),
        (
            {"rewards": [rewards.only_if(wide, low)], "reward_targets": {"wide_if_low": {"at_least": -1}}},
            "Failing the gate scores 0",
        ),
    ],
)
def test_bad_options_are_refused_before_the_model_loads(tmp_path, options, message):
    rows = Dataset.from_dict({"prompt": prompts()["prompt"][:], "task": ["math"] * 16})
    with pytest.raises(ValueError, match=message):
        make_trainer(str(tmp_path / "no-such-model"), tmp_path, **{"dataset": rows} | options)


@pytest.mark.long
def test_two_ranks_hand_over_the_same_model(tiny_model, tmp_path):
    status, output = finish(start("multi_gpu", __file__, tiny_model, tmp_path))
    assert status == 0, output
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert first["ensured"] == second["ensured"] and first["ensured"]["met"] and first["ensured"]["extra_steps"]
    assert torch.equal(first["weights"], second["weights"])


if __name__ == "__main__":
    import sys

    rank = trained(sys.argv[1], sys.argv[2], kl_at_most=5, **SHORT)
    assert rank.args.world_size == 2
    torch.save({"ensured": rank.ensured, "weights": weights_of(rank)}, f"{sys.argv[2]}/{rank.args.process_index}.pt")
