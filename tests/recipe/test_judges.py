"""Judges in whole runs."""

import json

import pytest

from tests import judges
from tests.recipe.support import write_recipe
from trl_multiadv.recipe import evaluate_recipe, frontier_recipe, run_recipe
from trl_multiadv.recipe.check import check_recipe
from trl_multiadv.runs.completions import read_completions

RANK = {"name": "best", "use": "judge", "judge": "tests.judges:letters", "mode": "rank"}
SCORE = {"name": "score", "use": "judge", "judge": "tests.judges:letters"}


def wins(before, after):
    """The rate that the judge's taste gives, from the saved completions."""
    sides = [
        [
            judges.early_letters(text.strip())
            for line in read_completions(path)
            if line["decoding"] == "sampled"
            for text in line["completions"]
        ]
        for path in (before, after)
    ]
    return sum((new > old) + (new == old) / 2 for old, new in zip(*sides, strict=True)) / len(sides[0])


@pytest.mark.long
def test_a_ranking_reports_wins_against_the_start_in_train_resume_and_eval(tmp_path, tiny_model):
    saving = {"save_strategy": "steps", "save_steps": 4, "resume_from_checkpoint": True, "log_reward_text": True}
    learning = {"use_peft": False, "learning_rate": 0.01, "lr_scheduler_type": "constant", "max_steps": 4}
    recipe, run = write_recipe(tmp_path, tiny_model, rewards=[RANK], **learning, **saving), tmp_path / "run"
    judges.CASES.clear()
    assert run_recipe(recipe, quiet=True)["judges"]["best"]["calls"] == len(judges.CASES)
    results = run_recipe(recipe, {"max_steps": 16}, quiet=True)
    rate = results["after"]["best"]
    assert results["resumed_from"] and results["before"]["best"]["mean"] == 0.5
    assert rate["mean"] == pytest.approx(wins(run / "held_out_before.jsonl", run / "held_out_after.jsonl"))
    assert rate["mean"] > 0.6 and rate["low"] < rate["mean"] <= rate["high"]
    assert evaluate_recipe(model=run)["sampled"]["rewards"]["best"]["mean"] == pytest.approx(rate["mean"])
    page = (run / "report.html").read_text()
    section = page[page.index('<section id="judges">') : page.index('<section id="settings">')]
    assert "Pushed down" in section and "&lt;b&gt;Ranked&lt;/b&gt; by letters." in section and "<b>Ranked" not in page
    steps = json.loads((run / "trainer_state.json").read_text())["log_history"]
    assert steps[0]["judges/best/calls"] == 2


@pytest.mark.long
def test_a_frontier_counts_wins_against_the_start(tmp_path, tiny_model):
    rewards = [RANK, {"name": "tokens", "use": "token_count", "at_most": 7}]
    recipe = write_recipe(tmp_path, tiny_model, rewards=rewards, validation_size=4, eval_greedy=False)
    record, run = frontier_recipe(recipe, "tokens.at_most", [7, 8], quiet=True), tmp_path / "run"
    for point in record["points"]:
        expected = wins(run / "ends/tight/held_out_before.jsonl", run / point["model"] / "held_out_after.jsonl")
        assert point["rewards"]["best"]["mean"] == pytest.approx(expected) != 0.5


@pytest.mark.long
@pytest.mark.parametrize("entry", [SCORE, RANK])
def test_check_estimates_the_calls_of_the_run(tmp_path, tiny_model, entry):
    recipe = write_recipe(
        tmp_path, tiny_model, rewards=[entry], max_steps=4, num_iterations=2, eval_strategy="steps", eval_steps=2
    )
    cost = check_recipe(recipe)["rewards"][entry["name"]]["judge"]["cost"]
    used = run_recipe(recipe, quiet=True)["judges"][entry["name"]]
    questions = used["calls"] + used["cached"]
    # A ranking does not ask about a completion that equals its rival.
    assert cost["calls"] == (questions if entry is SCORE else 4 + 2 * (30 + 2 * 24)) >= questions
    assert cost["prompt_tokens"] / cost["calls"] == pytest.approx(used["prompt_tokens"] / used["calls"], rel=0.2)


@pytest.mark.parametrize(
    ("entry", "settings"),
    [
        ({"at_least": 0.6}, {}),
        ({"at_least": "start", "only_if": "score"}, {}),
        ({}, {"reward_schedules": {"score": {"type": "curriculum", "after": "best", "threshold": 0.6}}}),
    ],
)
def test_a_bound_on_a_rank_is_refused_before_the_model_loads(tmp_path, entry, settings):
    with pytest.raises(ValueError, match="no meaning outside its group"):
        run_recipe(write_recipe(tmp_path, "no-such-model", rewards=[RANK | entry, SCORE], **settings))
