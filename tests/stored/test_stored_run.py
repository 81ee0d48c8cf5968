"""A run folder that the release aeee77f wrote, by write_run.py, still opens whole."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from trl_multiadv.cli import main
from trl_multiadv.recipe import evaluate_recipe, run_recipe
from trl_multiadv.reward_log import read_groups

STORED = Path(__file__).parent / "aeee77f"
RESULTS = json.loads((STORED / "run/results.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


def means(figures):
    return {name: figure["mean"] for name, figure in figures.items()}


def test_it_resumes_from_the_middle_of_a_batch_to_the_same_end(caplog):
    assert json.loads(Path("run/checkpoint-3/multiadv_state.json").read_text())["has_batch"]
    results = run_recipe("recipe.yaml", {"resume_from_checkpoint": "run/checkpoint-3"})
    assert "other settings" not in caplog.text
    assert results["before"] == RESULTS["before"] and means(results["after"]) == means(RESULTS["after"])
    weights = [load_file(folder / "run/adapter_model.safetensors") for folder in (Path(), STORED)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)

    stored = list(read_groups(STORED / "run"))
    assert [stored[index]["weights"]["letter"] for index in (0, -1)] == [0, 1]  # The curriculum opens on the way.
    for group, expected in zip(read_groups("run"), stored, strict=True):
        assert group["advantages"] == pytest.approx(expected["advantages"], abs=1e-6)
        exact = expected.keys() - {"advantages", "contributions"}
        assert {key: group[key] for key in exact} == {key: expected[key] for key in exact}


def test_it_replays(capsys):
    assert main(["replay", "run", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    scores = [score for group in read_groups("run") for score in group["rewards"]["seven"]]
    assert (report["completions"], report["batches"]) == (len(scores), 4)
    assert report["rewards"]["seven"]["mean"] == pytest.approx(sum(scores) / len(scores), rel=1e-5)


@pytest.mark.parametrize("kind", ["rewards", "shares", "tradeoff"])
def test_it_plots(kind):
    assert main(["plot", "run", "--kind", kind, "--output", "plot.svg"]) == 0
    assert all(f">{name}<" in Path("plot.svg").read_text() for name in ("seven", "letter"))


def test_it_evaluates_to_the_figures_that_it_reported():
    report = evaluate_recipe(model="run")
    assert means(report["sampled"]["rewards"]) == means(RESULTS["after"])
    assert means(report["greedy"]["rewards"]) == means(RESULTS["greedy"]["after"])
