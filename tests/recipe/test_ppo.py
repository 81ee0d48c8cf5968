"""recipes/ppo.yaml on the tiny model, and the other commands on its run."""

import json

import pytest

from trl_multiadv.cli import main


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ppo")
    rewards = [{"name": name, "use": f"tests.trainer.helpers:{name}"} for name in ("low", "wide")]
    flags = f"--model_name_or_path {tiny_model} --output_dir {folder} --max_steps 2 --max_completion_length 4"
    flags += " --eval_size 4 --num_generations_eval null --critic_warmup_steps 1 --critic_learning_rate 3e-3"
    assert main(["train", "--config", "ppo", "--rewards", json.dumps(rewards), *flags.split()]) == 0
    return folder


def test_it_trains_and_scores_with_one_completion_a_prompt(run):
    results = json.loads((run / "results.json").read_text())
    assert (results["estimator"], results["held_out"]["generations"]) == ("gae", 1)
    assert results["after"]["wide"]["low"] < results["after"]["wide"]["mean"] < results["after"]["wide"]["high"]
    steps = json.loads((run / "trainer_state.json").read_text())["log_history"][:2]
    assert [step["grad_norm"] > 0 for step in steps] == [False, True]


def test_the_report_shows_shares_and_no_chart_of_groups(run):
    page = (run / "report.html").read_text()
    assert "Share of the advantage" in page
    assert "Groups in which it varies" not in page


def test_its_log_replays_and_plots(run, capsys):
    assert main(["replay", str(run), "--estimators", "reinforce_plus_plus", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["completions"] == 32
    assert main(["plot", str(run), "--output", str(run / "run.png")]) == 0
    assert (run / "run.png").exists()
