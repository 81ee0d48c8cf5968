import json
import shutil

import pytest
import yaml

from tests.recipe.support import REWARDS
from trl_multiadv.recipe import compare_recipe, evaluate_recipe, run_recipe
from trl_multiadv.recipe.build.defaults import choose_defaults
from trl_multiadv.recipe.build.loading import build_recipe, fitted, read_settings


@pytest.fixture
def config(tiny_model, tmp_path):
    (tmp_path / "own.py").write_text(REWARDS)
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"prompt": "q{number}"}}\n' for number in range(80)))
    settings = {"model_name_or_path": tiny_model, "use_peft": True, "dataset_name": "rows.jsonl"}
    settings |= {"rewards": [{"use": "own.py:vowels"}], "prompt_format": "plain", "max_completion_length": 3}
    settings |= {"max_steps": 1, "num_generations_eval": 1, "output_dir": str(tmp_path / "run")}
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "short.yaml"


def test_the_shortest_recipe_gets_defaults_that_learn_and_says_so(config, tmp_path, capsys):
    results = run_recipe(config)
    adapter = json.loads((tmp_path / "run/adapter_config.json").read_text())
    layers = {name.rpartition(".")[2] for name in adapter["target_modules"]}
    assert (len(layers), adapter["lora_dropout"]) == (7, 0)
    assert results["held_out"]["prompts"] == 16
    assert len((tmp_path / "run/reward_log.jsonl").read_text().splitlines()) == 8
    assert "gradient_accumulation_steps 8, learning_rate 1e-05" in capsys.readouterr().err


def test_a_value_that_the_user_sets_wins():
    given = {"use_peft": True, "learning_rate": 1e-6, "lora_target_modules": None, "gradient_accumulation_steps": 1}
    assert choose_defaults(given | {"save_steps": 5, "ensure_targets": False}, None, 1, None) == {
        "hold_out": True,
        "lora_dropout": 0.0,
    }


@pytest.mark.parametrize(
    ("settings", "processes", "rows", "passes"),
    [
        ({}, 1, None, 8),
        ({}, 4, None, 2),
        ({}, 16, None, 1),
        ({}, 1, 3, 3),
        ({"num_generations": 3}, 1, None, 3),
        ({"num_generations": 6, "per_device_train_batch_size": 5}, 1, None, 12),
        ({"steps_per_generation": 12}, 1, None, 12),
        ({"generation_batch_size": 24}, 1, None, 9),
    ],
)
def test_a_step_has_eight_prompts_in_whole_groups(settings, processes, rows, passes):
    assert choose_defaults(settings, None, processes, rows)["gradient_accumulation_steps"] == passes


def test_little_data_still_trains(config):
    assert run_recipe(config, {"max_train_samples": 3}, quiet=True)["defaults"]["gradient_accumulation_steps"] == 3


def test_the_best_checkpoint_is_not_chosen_on_the_held_out_prompts(config):
    recipe = build_recipe(*read_settings(config, {"load_best_model_at_end": True, "eval_strategy": "steps"}))
    trainer = fitted(recipe, splits := recipe.load_data()).build_trainer(splits)
    chosen_on, trained_on = (set(rows["prompt"]) for rows in (trainer.eval_dataset, trainer.train_dataset))
    assert len(chosen_on) == 16 and not chosen_on & {*splits[1]["prompt"], *trained_on}


def test_a_checkpoint_keeps_its_defaults_without_its_run(config, tmp_path):
    first = run_recipe(config, quiet=True)
    moved = shutil.move(tmp_path / "run/checkpoint-1", tmp_path / "moved/checkpoint-1")
    assert run_recipe(config, {"resume_from_checkpoint": moved, "max_steps": 2})["defaults"] == first["defaults"]


def test_a_value_that_was_spelt_out_may_be_left_to_its_default(config):
    spelt = {"lora_target_modules": "all-linear", "lora_r": 16, "save_steps": 1}
    first = run_recipe(config, spelt, quiet=True)
    assert run_recipe(config, {"resume_from_checkpoint": True})["seconds"] == first["seconds"]
    assert run_recipe(config, {"resume_from_checkpoint": True, "max_steps": 2})["resumed_from"]


def test_eval_never_scores_a_run_on_rows_that_it_trained_on(config, tmp_path):
    run_recipe(config, quiet=True)
    assert evaluate_recipe(None, {"eval_size": 40}, model=tmp_path / "run")["held_out"]["prompts"] == 16


def test_a_comparison_that_had_no_defaults_gets_none(config, tmp_path):
    settings = {"eval_size": 2, "eval_greedy": False, "output_dir": str(tmp_path / "all")}
    compare_recipe(config, ["gdpo"], [0], settings, quiet=True)
    record = json.loads((path := tmp_path / "all/gdpo/seed-0/run.json").read_text())
    path.write_text(json.dumps({key: value for key, value in record.items() if key != "defaults"}))
    compare_recipe(config, ["gdpo", "rloo"], [0], settings, quiet=True)
    assert json.loads((tmp_path / "all/rloo/seed-0/run.json").read_text())["defaults"] == {}
