import json

import pytest
from peft import AutoPeftModelForCausalLM

from tests.recipe.support import write_recipe
from trl_multiadv.cli import main
from trl_multiadv.recipe import evaluate_recipe, frontier_recipe

# Both count digits, so the bound on one is all that holds the other back.
REWARDS = [{"name": "main", "use": "own.py:digits"}, {"name": "<cost>", "use": "own.py:digits"}]
SETTINGS = {"rewards": REWARDS, "max_steps": 12, "task_kwargs": {"size": 96}, "eval_size": 32, "validation_size": 32}
SETTINGS |= {"per_device_train_batch_size": 32, "per_device_eval_batch_size": 128, "eval_greedy": False}


@pytest.mark.long
def test_two_runs_give_a_model_for_each_bound_and_other_bounds_train_nothing(tmp_path, tiny_model, capsys):
    recipe, folder = (
        write_recipe(tmp_path, tiny_model, lora_modules_to_save=["lm_head"], learning_rate=0.02, **SETTINGS),
        tmp_path / "run",
    )
    assert main(["frontier", "--config", str(recipe), "--vary", "<cost>.at_most=0.6,0.15,0.3", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record == json.loads((folder / "frontier.json").read_text()) and record["format_version"] == 1
    points = record["points"]
    assert [(point["bound"], point["met"]) for point in points] == [(0.15, True), (0.3, True), (0.6, True)]
    means = [point["rewards"]["<cost>"]["mean"] for point in points]
    assert means[0] < means[1] < min(0.3, means[2]) and means[2] < 0.6 and 0 < points[1]["loose_share"] < 1
    model = folder / points[1]["model"]
    assert AutoPeftModelForCausalLM.from_pretrained(model).peft_config["default"].r == 4
    assert evaluate_recipe(model=model)["targets"] == points[1]["targets"]
    page = (folder / "report.html").read_text()
    assert "<cost>" not in page and "&lt;cost&gt;" in page and page.count("<h4>at most 0.3</h4>") == 8

    trained = {path: path.stat().st_mtime_ns for path in (folder / "ends").rglob("*.pt")}
    missed, again = frontier_recipe(recipe, "<cost>.at_most", [0.001, 0.3])["points"]
    assert (missed["met"], again) == (False, points[1])
    assert trained == {path: path.stat().st_mtime_ns for path in (folder / "ends").rglob("*.pt")}
    with pytest.raises(ValueError, match="other settings: max_steps was 12"):
        frontier_recipe(recipe, "<cost>.at_most", [0.3], {"max_steps": 5})


@pytest.mark.parametrize(
    ("vary", "bounds", "changes", "message"),
    [
        ("main", [1, 2], {}, "REWARD.at_most or REWARD.at_least"),
        ("mian.at_most", [1, 2], {}, "Did you mean 'main'"),
        ("main.at_most", [1, "two"], {}, "at_most must be a finite number"),
        ("main.at_most", [1, 1.0], {}, "at least two different bounds"),
        ("main.at_most", [1, 2], {"eval_size": 0}, "needs held-out prompts"),
        ("main.at_most", [1, 2], {"ensure_targets": False}, "cannot be false"),
    ],
)
def test_bad_requests_are_refused(tmp_path, tiny_model, vary, bounds, changes, message):
    with pytest.raises(ValueError, match=message):
        frontier_recipe(write_recipe(tmp_path, tiny_model, **SETTINGS | changes), vary, bounds)
