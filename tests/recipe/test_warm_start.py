import gc
import json

import pytest
import torch
from safetensors.torch import load_file
from trl import DistillationTrainer, SFTTrainer

from tests.recipe.support import write_recipe
from tests.tiny import save_tiny_model
from tests.trainer.distributed.launching import finish, start
from trl_multiadv import MultiAdvTrainer
from trl_multiadv.cli import main
from trl_multiadv.recipe import compare_recipe, run_recipe
from trl_multiadv.recipe.build.loading import build_recipe, fitted, read_settings
from trl_multiadv.recipe.check import check_recipe
from trl_multiadv.recipe.warm_start.stage import prepared

ROWS = [{"prompt": f"q{n}", "answer": "77", "solution": "77"} for n in range(24)]
LEARNS = {"demonstration_column": "solution", "steps": 40, "learning_rate": 0.02}


def write(folder, model, warm_start=LEARNS, **changes):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    settings = {
        "dataset_name": "rows.jsonl",
        "task_kwargs": None,
        "rewards": [{"use": "text_match"}],
        "use_peft": False,
    }
    settings |= {"eval_greedy": False, "learning_rate": 1e-4, "check_rewards": False}
    return write_recipe(folder, model, warm_start=warm_start, **settings | changes)


def tokens(recipe):
    recipe = build_recipe(*read_settings(recipe))
    recipe = fitted(recipe, splits := recipe.load_data())
    return recipe, splits, prepared(recipe, splits)


def test_three_models_are_shown_and_start_is_the_one_that_was_named(tmp_path, tiny_model, capsys):
    rewards = [{"use": "text_match"}, {"use": "own.py:vowels", "at_most": "2 * start"}]
    main(["train", "--config", str(write(tmp_path, tiny_model, rewards=rewards, ensure_targets_steps=0))])
    results = json.loads((tmp_path / "run/results.json").read_text())
    before, warm, after = (results[when]["text_match"]["mean"] for when in ("before", "warm_start", "after"))
    assert before == 0 and min(warm, after) > 0.6
    assert results["targets"]["vowels"]["at_most"] == 2 * results["before"]["vowels"]["mean"] > 0
    assert "warm start" in capsys.readouterr().out and "<th>warm start" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("layout", ["completion.csv", "messages.jsonl"])
def test_it_learns_completions_after_the_second_stages_prompts_and_none_that_is_kept_apart(
    tmp_path, tiny_model, layout
):
    chats = ([{"role": "user", "content": f"Q{n} "}, {"role": "assistant", "content": "77"}] for n in range(24))
    text = "Prompt;Completion\n" + "".join(f"q{n};77\n" for n in range(24))
    (tmp_path / layout).write_text(
        text if "csv" in layout else "".join(json.dumps({"messages": c}) + "\n" for c in chats)
    )
    options = {"prompt_format": "chat", "system_prompt": "Be brief.", "validation_size": 4}
    recipe, splits, rows = tokens(write(tmp_path, tiny_model, {"demonstrations": layout}, **options))
    trainer = recipe.build_trainer(splits)
    decode = trainer.text_tokenizer.decode
    prompts = [decode([t for t, label in zip(*row.values(), strict=True) if label < 0]) for row in rows]
    expected = map(decode, trainer._tokenize_prompts(trainer.train_dataset["prompt"][:])[0])
    assert sorted(each.lower().replace(" ", "") for each in prompts) == sorted(
        e.lower().replace(" ", "") for e in expected
    )
    assert len(rows) == 14 and {decode([each for each in row["labels"] if each >= 0]) for row in rows} == {"77<eos>"}


@pytest.mark.long
def test_a_teacher_is_learned_from_and_freed_before_the_second_stage(tmp_path, tiny_model, monkeypatch):
    run_recipe(write(tmp_path, tiny_model, output_dir=str(tmp_path / "teacher")), quiet=True)
    alive, train = [], MultiAdvTrainer.train

    def watched(self, **options):
        alive.extend(each for each in gc.get_objects() if type(each).__mro__[1:2] == (DistillationTrainer,))
        return train(self, **options)

    monkeypatch.setattr(MultiAdvTrainer, "train", watched)
    results = run_recipe(
        write(tmp_path, tiny_model, {"teacher": "teacher", "steps": 50, "learning_rate": 0.01}), quiet=True
    )
    assert results["warm_start"]["text_match"]["mean"] > 0.15 > results["before"]["text_match"]["mean"] and not alive


@pytest.mark.long
@pytest.mark.parametrize("stage", [SFTTrainer, MultiAdvTrainer])
def test_a_run_resumes_in_either_stage_to_the_same_end(tmp_path, tiny_model, monkeypatch, stage):
    options = {"use_peft": True, "max_steps": 4, "save_strategy": "steps", "save_steps": 1}
    recipe = write(tmp_path, tiny_model, LEARNS | {"steps": 12}, **options)
    whole, step, steps = run_recipe(recipe, {"output_dir": tmp_path / "whole"}, quiet=True), stage.training_step, []

    def fails_once(self, *args):
        steps.append(self.state.global_step)
        if steps == [0, 1, 2]:
            raise RuntimeError("the machine went away")
        return step(self, *args)

    monkeypatch.setattr(stage, "training_step", fails_once)
    with pytest.raises(RuntimeError, match="went away"):
        run_recipe(recipe, quiet=True)
    resumed = run_recipe(recipe, {"resume_from_checkpoint": True}, quiet=True)
    assert steps[3] == 2 and resumed["warm_start"] == whole["warm_start"]
    torch.testing.assert_close(*(load_file(tmp_path / run / "adapter_model.safetensors") for run in ("run", "whole")))


@pytest.mark.long
def test_a_comparison_has_one_warm_start_for_each_seed(tmp_path, tiny_model):
    compare_recipe(
        write(tmp_path, tiny_model, LEARNS | {"steps": 1}, max_steps=1), ["gdpo", "rloo"], [0, 1], quiet=True
    )
    assert len(list(tmp_path.rglob("weights.pt"))) == 2


@pytest.mark.parametrize(
    "config", [pytest.param("multi_gpu", marks=pytest.mark.long), pytest.param("fsdp2", marks=pytest.mark.slow)]
)
def test_two_ranks_run_both_stages(tmp_path, tiny_model, config):
    recipe = write(tmp_path, tiny_model, use_cpu=True, max_steps=1)
    script = "recipes/train.py" if config == "multi_gpu" else "tests/trainer/distributed/train_anywhere.py"
    status, output = finish(start(config, script, "--config", recipe))
    assert status == 0, output
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert min(results[when]["text_match"]["mean"] for when in ("warm_start", "after")) > 0.6


def test_check_says_if_the_demonstrations_earn_little(tmp_path, tiny_model):
    assert "text_match 1 (the model's own samples 0)" in str(check_recipe(write(tmp_path, tiny_model))["notes"])
    (tmp_path / "wrong.csv").write_text("prompt,completion,answer\nx,78,77\n")
    assert "earn little: 0" in str(
        check_recipe(write(tmp_path, tiny_model, {"demonstrations": "wrong.csv"}))["problems"]
    )
    assert "`warm_start`" in str(check_recipe(write(tmp_path, tiny_model, None)))


@pytest.mark.parametrize(
    ("warm_start", "message"),
    [
        ({"demonstrations": "rows.jsonl"}, "has no `completion`, and no last turn"),
        ({"demonstration_column": "solutions"}, "Did you mean 'solution'"),
        ({"teacher": "other"}, "another vocabulary"),
        ({"teacher": "other", "demonstrations": "rows.jsonl"}, "Give one of"),
        ({"teacher": "other", "step": 3}, "Did you mean 'steps'"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(tmp_path, tiny_model, warm_start, message):
    save_tiny_model(tmp_path / "other", "abc")
    with pytest.raises(ValueError, match=message):
        tokens(write(tmp_path, tiny_model, warm_start))
