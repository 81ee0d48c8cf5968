"""Each paper's recipe trains the tiny model, and its rewards tell a right answer from a wrong one."""

import json
import re
import shlex
from pathlib import Path

import datasets
import pytest

from trl_multiadv import cli, recipe
from trl_multiadv.estimators.registry import resolve_estimator
from trl_multiadv.recipe.build.loading import build_recipe, read_settings
from trl_multiadv.rewards.base import as_function
from trl_multiadv.runs import reward_log

pytestmark = pytest.mark.long

CALL = '<think>Look it up.</think>\n<tool_call>\n{"name": "weather", "parameters": {"city": "%s"}}\n</tool_call>'
HUB = {
    "emrecanacikgoz/ToolRL": [
        {"instruction": "Tools: weather(city).", "input": f"Is it warm in {city}?", "output": CALL % city}
        for city in ("Oslo", "Lima", "Pune", "Accra")
    ],
    "agentica-org/DeepScaleR-Preview-Dataset": [
        {"problem": f"Halve {number}.", "answer": rf"\frac{{{number}}}{{2}}", "solution": ""} for number in (3, 5, 7, 9)
    ],
}
# For each recipe: a right completion for a row, its rewards, and those of a short wrong one.
PUZZLE = ("<answer>{answer}</answer>", {"correct": 1}, {"correct": 0})
RECIPES = {
    "tool_calling": ("{reference}", {"format": 1, "accuracy": 3}, {"format": 0, "accuracy": -3}),
    "math_length": (r"\boxed{{{answer}}}", {"correct": 1, "short": 1}, {"correct": 0, "short": 1}),
    "math_length_conditioned": (r"\boxed{{{answer}}}", {"correct": 1, "short": 1}, {"correct": 0, "short": 0}),
    "code": (
        "```python\n{answer}\n```",
        {"tests": 1, "short": 1, "bug_free": 1},
        {"tests": 0, "short": 0, "bug_free": 0},
    ),
    "knights_knaves": PUZZLE,
    "countdown": PUZZLE,
    "maze": PUZZLE,
}


@pytest.fixture
def small(tmp_path, tiny_model, monkeypatch):
    """Overrides that shrink a recipe, with rows of our own in place of the hub's."""
    monkeypatch.setattr(datasets, "load_dataset", lambda name, config: {"train": datasets.Dataset.from_list(HUB[name])})

    def overrides(name):
        if RECIPES[name] is PUZZLE:
            pytest.importorskip("reasoning_gym")
        options = read_settings(name)[0].get("task_kwargs")
        return {
            "model_name_or_path": tiny_model,
            "task_kwargs": options and {**options, "size": 4},
            "eval_size": 1,
            "eval_greedy": False,
            "num_generations": 2,
            "per_device_train_batch_size": 4,
            "gradient_accumulation_steps": 1,
            "max_completion_length": 4,
            "max_steps": 1,
            "output_dir": str(tmp_path / "run"),
        }

    return overrides


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_trains_and_its_run_can_be_replayed(name, small, tmp_path, capsys):
    results = recipe.run_recipe(name, small(name), quiet=True)
    names = list(RECIPES[name][1])
    assert (results["steps"], list(results["after"])) == (1, names)
    assert all(None not in group["rewards"][names[0]] for group in reward_log.read_groups(tmp_path / "run"))
    capsys.readouterr()
    assert cli.main(["replay", str(tmp_path / "run"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["completions"], report["groups"], list(report["rewards"])) == (4, 2, names)


@pytest.mark.parametrize("name", RECIPES)
def test_rewards_of_a_right_and_a_wrong_answer(name, small):
    built = build_recipe(*read_settings(name, small(name)))
    row = built.load_data()[0][0]
    template, right, wrong = RECIPES[name]
    batch = {
        "prompts": [row["prompt"]] * 2,
        "completions": [[{"role": "assistant", "content": text}] for text in (template.format(**row), "No idea.")],
        "completion_ids": [[0] * 50] * 2,
        **{column: [value] * 2 for column, value in row.items() if column != "prompt"},
    }
    scores = {reward.name: as_function(reward)(**batch) for reward in built.rewards}
    assert scores == {key: [right[key], wrong[key]] for key in right}


@pytest.mark.parametrize("name", RECIPES)
def test_the_batch_that_a_recipe_states_is_the_one_it_gets(name, small):
    small(name)
    settings, base = read_settings(name)
    args = build_recipe(settings, base).args
    stated = re.search(r"# (\d+) prompts × (\d+) completions", (base / f"{name}.yaml").read_text()) or [0, 8, 8]
    assert (args.generation_batch_size, args.num_generations) == (int(stated[1]) * int(stated[2]), int(stated[2]))


def test_tool_calling_takes_the_authors_parquet_file(small, shared_data):
    path = shared_data / "toolrl" / "test.parquet"
    settings = read_settings("tool_calling", {**small("tool_calling"), "dataset_name": str(path), "eval_size": 0})
    train, _ = build_recipe(*settings).load_data()
    assert list(train["reference"]) == [row["ground_truth"] for row in train["reward_model"]]
    assert [message["role"] for message in train[0]["prompt"]] == ["system", "user"]


def test_the_documented_comparisons_are_valid(monkeypatch):
    pytest.importorskip("reasoning_gym")
    page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^trl-multiadv (compare .*)", page, re.MULTILINE)
    checked = []

    def check(config, estimators, seeds, overrides, **_):
        build_recipe(*read_settings(config, overrides))
        checked.append([resolve_estimator(name) for name in estimators])
        return {}

    monkeypatch.setattr(recipe, "compare_recipe", check)
    assert [cli.main([*shlex.split(command), "--json"]) for command in commands] == [0] * len(commands)
    assert len(checked) == len(commands) >= 3
