import json

import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.recipe import run_recipe
from trl_multiadv.recipe.check import check_recipe

REWARDS = """
import urllib.request

def mentions(completions, answer, **_):
    return [float(right in text) for text, right in zip(completions, answer)]

def remote(completions, answer, url, trainer_state, **_):
    if not trainer_state.max_steps:  # Only before training.
        urllib.request.urlopen(url, b"{}")
    return [0.0] * len(completions)

def fussy(completions, password_file, trainer_state, **_):
    if not trainer_state.max_steps:
        raise OSError(f"cannot read {password_file}")
    return [0.0] * len(completions)
"""


@pytest.fixture
def recipe(tiny_model, tmp_path):
    (tmp_path / "mine.py").write_text(REWARDS)
    rows = [{"prompt": f"Say w{number}x.", "answer": f"w{number}x"} for number in range(12)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"dataset_name": "rows.jsonl", "task_kwargs": None, "eval_size": 0, "max_steps": 1}
    return lambda *rewards: write_recipe(tmp_path, tiny_model, rewards=list(rewards), **settings)


@pytest.mark.parametrize("on", [True, False])
def test_train_reports_a_reward_that_pays_for_copying(recipe, tmp_path, on):
    run_recipe(recipe({"use": "mine.py:mentions"}), {"check_rewards": on}, quiet=True)
    for name in ("warnings.json", "report.html"):
        assert ("pays for the prompt repeated" in (tmp_path / "run" / name).read_text()) == on


def test_check_says_so_before_it_samples(recipe, capsys):
    check_recipe(recipe({"use": "mine.py:mentions"}))
    said = capsys.readouterr().err
    assert said.index("pays for the prompt repeated") < said.index("Sampling")


def test_a_reward_that_calls_a_server_is_not_tried(recipe, server):
    run_recipe(recipe({"use": "mine.py:remote", "url": server.url}, {"use": "mine.py:mentions"}), quiet=True)
    assert not server.requests


def test_a_failure_is_reported_without_the_rewards_options(recipe, tmp_path):
    run_recipe(recipe({"use": "mine.py:fussy", "password_file": "MADEUP1"}), quiet=True)
    assert "cannot read ***" in (tmp_path / "run/report.html").read_text()
    assert not [path for path in (tmp_path / "run").iterdir() if b"MADEUP1" in path.read_bytes()]
