import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.cli import main
from trl_multiadv.recipe import run_recipe
from trl_multiadv.recipe.run import write_up
from trl_multiadv.runs.completions import read_completions

pytestmark = pytest.mark.long

# `shrinkage` warns of the small batch at the start, and `digits` drowns `vowels` some steps later.
WARNED = {"estimator": "shrinkage", "reward_weights": [1e-3, 1], "learning_rate": 0.0, "max_steps": 12}


@pytest.fixture(scope="module")
def finished(tiny_model, tmp_path_factory):
    recipe = write_recipe(
        tmp_path_factory.mktemp("write-up"), tiny_model, save_strategy="steps", save_steps=1, **WARNED
    )
    return recipe, recipe.parent / "run", run_recipe(recipe, quiet=True)


@pytest.mark.parametrize("when", ["before", "after"])
def test_saved_completions_are_those_that_were_scored(finished, when):
    _, run, results = finished
    lines = list(read_completions(run / f"held_out_{when}.jsonl"))
    assert [(line["index"], len(line["completions"])) for line in lines] == [(i, n) for i in range(6) for n in (4, 1)]
    for line in lines:
        assert line["rewards"]["digits"] == pytest.approx([sum(map(str.isdigit, t)) / 6 for t in line["completions"]])
        assert {"prompt", "answer"} <= line["row"].keys()
    means = [np.mean(line["rewards"]["digits"]) for line in lines if line["decoding"] == "sampled"]
    assert means == pytest.approx(results["by_prompt"][when]["digits"])


def test_the_page_and_the_card_give_the_results(finished):
    _, run, results = finished
    page, card, after = (run / "report.html").read_text(), (run / "README.md").read_text(), results["after"]["digits"]
    assert "drowns the others" in page and "The same prompts" in page and "has not finished" not in page
    assert "12 steps with trl-multiadv, by the shrinkage estimator" in card and "Cite TRL as" in card
    assert card.count(f"{after['mean']:.3f} ({after['low']:.3f} to {after['high']:.3f}) |\n") == 1


def test_the_page_and_the_card_judge_targets(tiny_model, tmp_path):
    rewards = [{"use": "own.py:vowels", "at_most": 2}, {"use": "own.py:digits", "at_least": 0.9}]
    run_recipe(write_recipe(tmp_path, tiny_model, rewards=rewards), quiet=True)
    page, card = ((tmp_path / "run" / name).read_text() for name in ("report.html", "README.md"))
    assert "| vowels | set by its target | at most 2: met |" in card and "| at least 0.9: missed |" in card
    assert re.findall(r"target (met|missed)<", page) == ["met", "missed"]
    assert "<td>at least 0.9</td>" in page and page.count('class="bound"') == 2


@pytest.mark.parametrize("step", [2, 11])
def test_a_run_resumed_elsewhere_keeps_its_warnings_and_first_completions(finished, tmp_path, step):
    recipe, run, _ = finished
    run_recipe(recipe, {"output_dir": str(tmp_path), "resume_from_checkpoint": str(run / f"checkpoint-{step}")})
    start, later = (each["step"] for each in json.loads((run / "warnings.json").read_text())["warnings"])
    assert start == 0 and 2 < later <= 11
    for name in ("warnings.json", "held_out_before.jsonl", "held_out_after.jsonl"):
        assert (tmp_path / name).read_text() == (run / name).read_text()


def test_eval_saves_completions_beside_a_moved_run_and_overwrites_none(finished, tmp_path, capsys):
    run = shutil.copytree(finished[1], tmp_path / "moved", ignore=shutil.ignore_patterns("checkpoint-*"))
    (run / "held_out_eval-1.jsonl").write_text("earlier")
    assert main(["eval", "--model", str(run), "--log_completions", "true", "--json"]) == 0
    saved = Path(json.loads(capsys.readouterr().out)["completions_file"])
    assert saved == run / "held_out_eval-2.jsonl"
    assert saved.read_text() == (run / "held_out_after.jsonl").read_text()


def test_a_killed_run_has_a_page_and_a_failing_page_loses_no_run(tiny_model, tmp_path, monkeypatch, capsys):
    recipe, run = write_recipe(tmp_path, tiny_model), tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(Exception, match="the machine went away"):
        patch.setenv("FAIL_AT_STEP", "1")
        run_recipe(recipe)
    assert main(["report", str(run)]) == 0
    page = (run / "report.html").read_text()
    assert "has not finished" in page and "1 of 2 steps" in page and "Length in tokens" in page

    with monkeypatch.context() as patch:
        patch.setattr(write_up, "write_report", lambda folder: 1 / 0)
        assert main(["train", "--config", str(recipe)]) == 0
    printed = capsys.readouterr()
    assert "the report could not be written" in printed.err and "Its report is" not in printed.out
    assert (run / "results.json").is_file() and (run / "previous/1/report.html").read_text() == page

    assert main(["train", "--config", str(recipe), "--resume_from_checkpoint", "true"]) == 0
    assert f"Its report is {run / 'report.html'}" in capsys.readouterr().out
