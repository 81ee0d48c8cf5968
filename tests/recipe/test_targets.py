"""Targets from a recipe, through every command that shows them."""

import json
import re

import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.cli import main
from trl_multiadv.recipe import evaluate_recipe, run_recipe
from trl_multiadv.recipe.build.loading import build_recipe, read_settings
from trl_multiadv.recipe.check import check_recipe
from trl_multiadv.runs.reward_log import read_groups

REWARDS = [
    {"use": "own.py:vowels"},
    {"use": "own.py:digits", "at_least": 2},
    {"name": "tokens", "use": "own.py:length", "at_most": 30},
]


def test_train_eval_plot_and_replay_show_the_targets(tmp_path, tiny_model, capsys):
    run = tmp_path / "run"

    def command(*words):
        assert main(list(map(str, words))) == (3 if words[0] == "train" else 0)
        return capsys.readouterr()

    printed = command("train", "--config", write_recipe(tmp_path, tiny_model, rewards=REWARDS, ensure_targets=False))
    assert re.search(r"step 1/2 .* digits \S+ \[\S+, \S+\] \(at least 2: missed\) .*\(at most 30: met\)\n", printed.err)
    assert re.search(r"digits +at least 2 +\S+ \[.*\] +missed +\d", printed.out)
    assert re.search(r"tokens +at most 30 +\S+ \[.*\] +met +0\b", printed.out)
    assert "`ensure_targets: true`" in printed.out
    results = json.loads((run / "results.json").read_text())
    figure = {key: results["after"]["digits"][key] for key in ("mean", "low", "high")}
    weights = [group["weights"]["digits"] for group in read_groups(run)]
    expected = {"at_least": 2, "at_most": None, **figure, "met": False}
    assert results["targets"]["digits"] == expected | {"weight": pytest.approx(sum(weights) / 4)}
    assert json.loads(command("eval", "--model", run, "--json").out)["targets"]["digits"] == expected

    replayed = json.loads(command("replay", run, "--json").out)["rewards"]
    assert [replayed[name]["weight"] for name in replayed] == pytest.approx([1, sum(weights) / 4, 0], rel=1e-5)
    for kind, words in (("rewards", "Dashed lines are targets"), ("weights", ">weight<")):
        command("plot", run, "--kind", kind, "--output", tmp_path / "plot.svg")
        assert words in (tmp_path / "plot.svg").read_text()


def test_compare_holds_fixed_weights_against_the_same_targets(tmp_path, tiny_model, capsys):
    recipe = write_recipe(tmp_path, tiny_model, rewards=REWARDS, max_steps=1, eval_greedy=False)
    lifted = "rloo.reward_targets={digits: null, tokens: null}"
    assert main(["compare", "--config", str(recipe), "--estimators", "gdpo,rloo", "--seeds", "0", "--set", lifted]) == 0
    assert re.search(
        r"rloo +digits +at least 2 .* missed.* 0 of 1\s+rloo +tokens .* met.* 1 of 1", capsys.readouterr().out
    )
    assert next(read_groups(tmp_path / "run-compare/rloo/seed-0"))["weights"]["tokens"] == 1


@pytest.mark.parametrize(
    ("bound", "status", "words"), [(30, 0, "The targets are met"), (0.5, 3, "not shown to be met")]
)
def test_the_status_summary_report_and_card_say_what_ensure_targets_did(
    tmp_path, tiny_model, capsys, bound, status, words
):
    rewards = [REWARDS[0], REWARDS[2] | {"at_most": bound}]
    recipe = write_recipe(tmp_path, tiny_model, rewards=rewards, eval_greedy=False)
    assert main(["train", "--config", str(recipe)]) == status
    ensured = json.loads((tmp_path / "run/results.json").read_text())["ensured"]
    assert (ensured["met"], ensured["extra_steps"]) == ((True, 0) if status == 0 else (False, 2))
    texts = [capsys.readouterr().out, *((tmp_path / "run" / name).read_text() for name in ("report.html", "README.md"))]
    assert all(words in text for text in texts)


@pytest.mark.long
def test_bounds_by_task_from_the_start_and_on_the_kl_are_numbers_in_every_result(tmp_path, tiny_model):
    mixture = {name: {"task_kwargs": {"size": 16, "max_operand": most}} for name, most in (("easy", 9), ("hard", 99))}
    rewards = [REWARDS[0], REWARDS[2] | {"at_most": {"easy": "2 * start", "hard": 7}}]
    recipe = write_recipe(tmp_path, tiny_model, rewards=rewards, mixture=mixture, kl_at_most=9)
    assert check_recipe(recipe)["rewards"]["tokens"]["weight"] == 0
    results = run_recipe(recipe, quiet=True)
    targets = results["targets"]
    assert {name: each["at_most"] for name, each in targets.items()} == pytest.approx(
        {"tokens/easy": 12, "tokens/hard": 7, "kl": 9}, abs=1.5
    )
    assert targets["tokens/hard"]["mean"] == results["by_task"]["hard"]["after"]["tokens"]["mean"]
    assert 0 < targets["kl"]["mean"] < 9 and results["ensured"]["validation"].keys() == targets.keys()
    again = evaluate_recipe(model=tmp_path / "run")["targets"]["tokens/easy"]
    assert again | {"weight": 0} == targets["tokens/easy"]


def targets_of(tmp_path, **changes):
    return build_recipe(*read_settings(write_recipe(tmp_path, "no-model", **changes))).args.reward_targets


def test_the_top_level_key_wins_reward_by_reward(tmp_path):
    targets = targets_of(tmp_path, rewards=REWARDS, reward_targets={"tokens": {"at_most": 5}})
    assert targets == {"digits": {"at_least": 2}, "tokens": {"at_most": 5}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"at_most": 3, "weight": 1}, "Remove `weight`, or the target"),
        ({"at_most": "thirty"}, r"Reward 1 \(token_count\): at_most must be a finite number"),
        ({"at_most": None}, "at_most is empty"),
        ({"at_most": 3, "at_least": 4}, "no mean meets both"),
        ({"at_mots": 3}, "Did you mean 'at_most'"),
    ],
)
def test_a_bad_entry_is_refused(tmp_path, keys, message):
    with pytest.raises(ValueError, match=message):
        targets_of(tmp_path, rewards=[{"use": "token_count", **keys}])
