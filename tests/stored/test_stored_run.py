"""The run folder that each release wrote, by write_run.py, still opens whole."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from trl_multiadv.cli import main
from trl_multiadv.recipe import evaluate_recipe, run_recipe
from trl_multiadv.runs.reward_log import read_groups


@pytest.fixture(autouse=True, params=["aeee77f", "ff13252", "0e9da45"])
def release(request, tmp_path, monkeypatch):
    """The stored folder. The test runs in a copy of it."""
    folder = Path(__file__).parent / request.param
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    return folder


@pytest.fixture
def reported(release):
    return json.loads((release / "run/results.json").read_text())


def means(figures):
    return {name: figure["mean"] for name, figure in figures.items()}


def test_it_resumes_from_the_middle_of_a_batch_to_the_same_end(release, reported, caplog):
    assert json.loads(Path("run/checkpoint-3/multiadv_state.json").read_text())["has_batch"]
    results = run_recipe("recipe.yaml", {"resume_from_checkpoint": "run/checkpoint-3"})
    assert "other settings" not in caplog.text
    assert results["before"] == reported["before"]
    weights = [load_file(folder / "run/adapter_model.safetensors") for folder in (Path(), release)]
    stored, resumed = list(read_groups(release / "run")), list(read_groups("run"))
    if release.name == "ff13252":
        # The controller's rules have changed since, but it goes on from its stored state, as the critic does.
        assert results["target_method"] == "controller" and len(resumed) == len(stored)
        for group, expected in zip(resumed[:12], stored, strict=False):  # Up to the first new batch.
            assert group["rewards"] == expected["rewards"]
            assert group["weights"] == pytest.approx(expected["weights"], rel=0.1)
        return
    assert means(results["after"]) == means(reported["after"])
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    if release.name == "aeee77f":  # The curriculum opens on the way.
        assert [stored[index]["weights"]["letter"] for index in (0, -1)] == [0, 1]
    assert results.get("ensured") == reported.get("ensured")
    for group, expected in zip(resumed, stored, strict=True):
        assert group["advantages"] == pytest.approx(expected["advantages"], abs=1e-6)
        exact = expected.keys() - {"advantages", "contributions"}
        assert {key: group[key] for key in exact} == {key: expected[key] for key in exact}


def test_it_counts_as_finished_and_gains_no_default(reported):
    assert run_recipe("recipe.yaml", {"resume_from_checkpoint": True})["seconds"] == reported["seconds"]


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


def test_it_gives_a_report():
    assert main(["report", "run", "--output", "new.html"]) == 0
    assert all(name in Path("new.html").read_text() for name in ("seven", "letter"))


def test_it_evaluates_to_the_figures_that_it_reported(reported):
    report = evaluate_recipe(model="run")
    assert means(report["sampled"]["rewards"]) == means(reported["after"])
    assert means(report["greedy"]["rewards"]) == means(reported["greedy"]["after"])
