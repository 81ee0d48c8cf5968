import json

import pytest

from tests import dumps
from tests.recipe.support import write_recipe
from trl_multiadv.recipe import evaluate_recipe, run_recipe
from trl_multiadv.recipe.check import check_recipe
from trl_multiadv.runs import reward_log


@pytest.fixture(scope="module")
def recipe(tmp_path_factory, tiny_model):
    """Beside it lie the untrained model's rollouts of all 22 prompts, the six held-out ones included."""
    folder = tmp_path_factory.mktemp("recorded")
    path = write_recipe(folder, tiny_model)
    record = {"learning_rate": 0, "log_reward_text": True, "output_dir": folder / "dump", "max_steps": 1}
    everything = {"eval_size": 0, "task_kwargs": {"size": 22}, "per_device_train_batch_size": 88}
    run_recipe(path, record | everything, quiet=True)
    rewards = [{"use": "own.py:vowels"}, {"name": "kept", "use": "stored", "column": "digits"}, {"use": "token_count"}]
    keys = {"recorded_rollouts": "dump", "rewards": rewards, "max_steps": -1, "num_train_epochs": 1}
    return write_recipe(folder, tiny_model, per_device_train_batch_size=32, **keys)


def test_a_run_trains_on_an_earlier_one_without_its_held_out_prompts(recipe):
    results = run_recipe(recipe, {"log_reward_text": True}, quiet=True)
    assert results["steps"] == 2 and results["after"]["vowels"]["mean"] > 0 and results["after"]["kept"]["mean"] is None

    folder = recipe.parent
    recorded, trained = (
        {json.dumps(group["prompt"]): group for group in reward_log.read_groups(folder / name)}
        for name in ("dump", "run")
    )
    lines = map(json.loads, (folder / "run" / "held_out_after.jsonl").read_text().splitlines())
    held_out = {json.dumps(line["row"]["prompt"]) for line in lines}
    assert len(held_out) == 6 and recorded.keys() - trained.keys() == held_out
    for prompt, group in trained.items():
        assert group["rewards"]["kept"] == recorded[prompt]["rewards"]["digits"]
        assert group["truncated"] == recorded[prompt]["truncated"]
    assert "these curves describe the dump" in (folder / "run" / "report.html").read_text()


def test_check_judges_the_recorded_completions(recipe):
    report = check_recipe(recipe, {"max_completion_length": 7})
    assert (report["sample"]["prompts"], report["sample"]["generations"]) == (16, 4)
    assert report["rewards"]["kept"]["groups"]["vary"] > 0
    assert [problem for problem in report["problems"] if problem["reward"]] == []
    assert "6 of the 22 recorded groups have a held-out prompt" in str(report["notes"])


def test_without_a_dataset_the_prompts_come_from_the_dump(tmp_path, tiny_model):
    dumps.verl(tmp_path / "dump", [(f"u:{prompt}a:", rows) for prompt, rows in dumps.GROUPS])
    rewards = [{"name": "x", "use": "stored"}, {"use": "math_accuracy"}]
    keys = {"dataset_name": None, "task_kwargs": None, "eval_size": None, "prompt_format": "chat", "max_steps": 1}
    path = write_recipe(tmp_path, tiny_model, recorded_rollouts="dump", rewards=rewards, **keys)
    assert run_recipe(path, quiet=True)["held_out"] is None

    results = run_recipe(path, {"eval_size": 1, "log_reward_text": True, "max_steps": 2}, quiet=True)
    (held_out, _) = map(json.loads, (tmp_path / "run" / "held_out_after.jsonl").read_text().splitlines())
    prompts = [held_out["row"]["prompt"], *(group["prompt"] for group in reward_log.read_groups(tmp_path / "run"))]
    assert {prompt[0]["content"] for prompt in prompts} == {"one", "two", "three"} and prompts[0] not in prompts[1:]
    assert evaluate_recipe(model=tmp_path / "run")["sampled"]["rewards"] == results["after"]


def test_the_dump_is_not_moved_aside_as_an_earlier_run(recipe):
    with pytest.raises(ValueError, match="holds the recorded rollouts"):
        run_recipe(recipe, {"output_dir": recipe.parent / "dump"})
    assert not (recipe.parent / "dump" / "previous").exists()


@pytest.mark.long
@pytest.mark.parametrize("write", [dumps.swift, dumps.prime_rl])
def test_other_trainers_dumps_supply_the_prompts_and_answers(tmp_path, tiny_model, write):
    rewards = [{"name": "x", "use": "stored"}, {"use": "math_accuracy"}]
    keys = {"dataset_name": None, "task_kwargs": None, "eval_size": 1, "max_steps": 1, "eval_greedy": False}
    path = write_recipe(tmp_path, tiny_model, recorded_rollouts=str(write(tmp_path / "dump")), rewards=rewards, **keys)
    assert run_recipe(path, {"prompt_format": "chat"}, quiet=True)["after"]["math_accuracy"]["mean"] is not None
