import json

import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.cli import main

pytestmark = pytest.mark.long


@pytest.mark.filterwarnings("ignore:The checklist judge failed")
@pytest.mark.parametrize(
    ("status", "message", "checkpoint"),
    [(401, "HTTP 401: Come back later", "checkpoint-1"), (503, "no verdict for 3 batches", "checkpoint-3")],
)
def test_a_judge_that_fails_stops_the_run_which_resumes(
    tmp_path, tiny_model, server, capsys, status, message, checkpoint
):
    judge = {"use": "checklist", "judge": server.url, "model": "small", "requirements": ["It is kind."], "retries": 0}
    saving = {"save_strategy": "steps", "save_steps": 1, "resume_from_checkpoint": True}
    recipe = write_recipe(tmp_path, tiny_model, rewards=[judge], eval_size=0, max_steps=4, **saving)
    failure = status, {"error": {"message": "Come back later"}}
    server.answer = lambda body: failure if (tmp_path / "run/checkpoint-1").exists() else "YES"
    assert main(["train", "--config", str(recipe)]) == 2
    assert message in capsys.readouterr().err

    server.answer = lambda body: "YES"
    assert main(["train", "--config", str(recipe)]) == 0
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["steps"] == 4 and results["resumed_from"].endswith(checkpoint)
