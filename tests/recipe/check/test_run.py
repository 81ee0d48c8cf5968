import json
import shutil
from pathlib import Path

import pytest
from transformers import AutoModelForSequenceClassification

from builders.tokenizer import tiny_tokenizer
from docs.examples.lock.prepare import prepare
from trl_multiadv.cli import main
from trl_multiadv.recipe.check import check_recipe

EXAMPLES = Path(__file__).parents[3] / "docs/examples"
OWN = """
def exact(completions, answer, **kwargs):
    print("noise")
    return [float(text == gold) for text, gold in zip(completions, answer)]
def is_bug(completions, answer, **kwargs):
    return [float(gold == "bug") for gold in answer]
def inside(completions, answer, **kwargs):
    return [float(text in gold) for text, gold in zip(completions, answer)]
"""


def test_figures_of_the_sample(write):
    rows = [{"prompt": f"Ticket {n}", "answer": "bug" if n < 8 else "login"} for n in range(32)]
    rewards = [
        {"use": "own.py:exact", "weight": 3},
        {"name": "same", "use": "own.py:exact"},
        {"use": "own.py:is_bug", "weight": 0},
        {"name": "met", "use": "token_count", "at_most": 20},
    ]
    report = check_recipe(write(rewards, OWN, rows))
    assert report["sample"] == {"prompts": 32, "generations": 4, "temperature": 1, "mean_length": 6.5, "truncated": 0}
    exact, same, is_bug, met = report["rewards"].values()
    assert [each["share"] for each in (exact, same, is_bug, met)] == pytest.approx([0.75, 0.25, 0, 0])
    assert (exact["mean"], exact["groups"]) == (0.25, {"vary": 32, "all_high": 0, "all_low": 0})
    assert is_bug["groups"] == {"vary": 0, "all_high": 8, "all_low": 24}
    assert met["target"] == {"at_least": None, "at_most": 20, "gap": 0} and exact["seconds"] > 0
    assert [each["completion"] for each in met["examples"].values()] == ["billing", "bug"]


def test_the_command_exits_with_1_on_a_problem_and_writes_nothing(write, script, tmp_path, capsys):
    script.append("\x0c[bold]and so on")
    recipe = str(write(["exact", {"use": "token_count", "at_most": 4}], OWN))
    assert main(["check", "--config", recipe]) == 0
    printed = capsys.readouterr().out
    assert "\\x0c[bold]and so on" in printed and " away" in printed and printed.endswith("No problem found.\n")

    assert main(["check", "--config", recipe, "--json", "--max_completion_length", "4"]) == 1
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert [list(each) for each in problems] == [["reward", "message"]] * 2
    assert [each["reward"] for each in problems] == ["token_count", None]

    assert main(["check", "--config", recipe, "--reference-column", "answr"]) == 2
    assert "Did you mean 'answer'?" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_each_task_of_a_mixture_is_probed_with_its_own_rewards(write, script):
    script += ["4", "7"]
    mixture = {
        "sums": {"dataset_name": "task:arithmetic", "rewards": ["math_accuracy"]},
        "tickets": {"share": 3, "rewards": ["inside"]},
    }
    report = check_recipe(write([{"use": "math_accuracy"}, "inside", {"use": "token_count"}], OWN, mixture=mixture))
    tasks = {name: [each["task"] for each in figures["probes"]] for name, figures in report["rewards"].items()}
    assert tasks == {"math_accuracy": ["sums"], "inside": ["tickets"], "token_count": ["sums", "tickets"]}
    assert [each["missing"] for each in report["rewards"].values()] == [0.75, 0.25, 0]
    assert {(each["reward"], each["message"][:27]) for each in report["problems"]} == {
        ("inside", "Task 'tickets': Junk passes")
    }


def test_a_reward_model_is_probed_and_timed(write, tiny_model, tmp_path):
    AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1).save_pretrained(tmp_path / "judge")
    tiny_tokenizer().save_pretrained(tmp_path / "judge")
    report = check_recipe(write(["exact", {"use": "reward_model", "model": str(tmp_path / "judge")}], OWN))
    judge = report["rewards"]["judge"]
    assert report["problems"] == [] and judge["seconds"] > 0 and 0 < judge["share"] < 1
    assert judge["probes"][0]["empty"] != judge["probes"][0]["references"]


@pytest.mark.filterwarnings("ignore:You are using 'environment_factory'")
def test_an_agent_is_sampled_in_its_environment(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES / "lock", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    prepare(tmp_path / "runs/lock-start", steps=40)
    report = check_recipe("lock.yaml")
    right, opened = report["rewards"].values()
    assert report["problems"] == [] and right["probes"] == opened["probes"] == []
    assert right["groups"]["vary"] > 16 and right["share"] > 0.5
    assert "→ press(" in right["examples"]["highest"]["completion"]


@pytest.mark.parametrize(
    ("config", "data"),
    [
        ("quickstart", None),
        ("countdown", None),
        (EXAMPLES / "summaries/summaries.yaml", None),
        ("gsm8k", "gsm8k/test.jsonl"),
        ("tool_calling", "toolrl/test.parquet"),
    ],
)
def test_the_references_of_bundled_recipes_pass(config, data, tiny_model, script, request):
    script[:] = ["\\boxed{7}", "1 + 1 = 2", '{"category": "login"}', "No.", "<think>a</think><response>b</response>"]
    overrides = {"model_name_or_path": tiny_model, "use_peft": False, "use_fast_path": False, "eval_size": 0}
    if data:
        overrides |= {"dataset_name": request.getfixturevalue("shared_data") / data, "dataset_config": None}
    elif config == "countdown":
        overrides["task_kwargs"] = {"size": 8}
    report = check_recipe(config, overrides | {"per_device_eval_batch_size": 128, "max_completion_length": 300})
    assert [each for each in report["problems"] if each["reward"]] == []
    (probe,) = [each["probes"][0] for each in report["rewards"].values() if each["probes"][0]["judges_correctness"]]
    assert probe["references"] >= 1 and probe["references"] > probe["wrong"]
