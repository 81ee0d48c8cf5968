import json

import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.recipe import evaluate_recipe, run_recipe
from trl_multiadv.recipe.run.stored_settings import changes, check_complete, run_record

SCHEMA = {"type": "object", "properties": {"user": {}, "password": {"type": "string"}}}
STRIPPED = {"type": "object", "properties": {"user": {}}}


def stored(folder, **settings):
    return json.loads(json.dumps(run_record({"rewards": ["citations"], **settings}, folder)))


def unmarked(folder, schema):
    """A run file of the release that dropped keys without saying so."""
    return {"settings": {"rewards": [{"use": "json_schema", "schema": schema}]}, "recipe_folder": str(folder)}


def test_eval_scores_with_the_options_that_training_had(tmp_path, tiny_model):
    (tmp_path / "fields.py").write_text(
        "def fields(completions, schema, headers, env, **_):\n"
        "    return [len(schema['properties']) + len(headers) + len(env)] * len(completions)\n"
    )
    rewards = [{"use": "fields.py:fields", "schema": SCHEMA, "headers": ["Intro"], "env": "maze"}]
    run_recipe(write_recipe(tmp_path, tiny_model, rewards=rewards, max_steps=1, eval_greedy=False))
    report = evaluate_recipe(model=tmp_path / "run")
    assert (report["sampled"]["rewards"]["fields"]["mean"], report["warnings"]) == (7, [])


@pytest.mark.parametrize(
    "option", [{"secret_key": "a"}, {"judge": "http://a/?key=b"}, {"table": {1: 2}}, {"cap": float("inf")}, {"f": len}]
)
def test_an_option_that_cannot_be_stored_is_named(tmp_path, option):
    record = stored(tmp_path, rewards=["citations", {"use": "a:b", **option}])
    with pytest.raises(ValueError, match=f"did not store '{next(iter(option))}' of reward 2.*--config"):
        check_complete(record, {})
    assert check_complete(record, {"rewards": []}) == []


def test_what_scoring_does_not_need_is_not_asked_for(tmp_path):
    rewards = [{"use": "citations", "schedule": {"type": "stepwise", "steps": {0: 1}}}]
    assert check_complete(stored(tmp_path, rewards=rewards, hub_token="a", estimator=len), {}) == []


def test_an_unset_variable_and_a_changed_file_are_pointed_out(tmp_path, monkeypatch):
    for name in ("a.py", "a.json", "rows.csv"):
        (tmp_path / name).write_text("1")
    rewards = ["a.py:f", {"use": "json_schema", "schema": "a.json"}]
    record = stored(tmp_path, rewards=rewards, dataset_name="rows.csv", env={"JUDGE_LEVEL": 3})
    assert "JUDGE_LEVEL" in check_complete(record, {})[0]
    monkeypatch.setenv("JUDGE_LEVEL", "3")
    assert check_complete(record, {}) == []
    for name in ("a.py", "a.json", "rows.csv"):
        (tmp_path / name).write_text("2")
    assert [note.split()[0] for note in check_complete(record, {})] == ["rows.csv", "a.py", "a.json"]


def test_an_older_runs_settings_are_the_same_and_its_credentials_are_not_shown():
    old = {"rewards": [{"schema": SCHEMA, "access_token": "abc"}]}
    assert changes(old, {"rewards": [{"schema": SCHEMA}]}) == {}
    assert "abc" not in changes(old, {"rewards": []})["rewards"]


def test_text_for_the_users_own_code_is_in_no_file_and_a_change_is_still_noticed(tmp_path, tiny_model):
    (tmp_path / "paid.py").write_text("def paid(completions, pw, size, **_): return [len(pw)] * len(completions)")

    def write(pw):
        rewards = [{"use": "paid.py:paid", "pw": pw, "size": 3}]
        return write_recipe(tmp_path, tiny_model, rewards=rewards, max_steps=1, resume_from_checkpoint=True)

    results = run_recipe(write("MADEUP1"), quiet=True)
    assert results["settings"]["rewards"] == [{"use": "paid.py:paid", "pw": "***", "size": 3}]
    assert not [path for path in (tmp_path / "run").iterdir() if b"MADEUP1" in path.read_bytes()]
    config = write("MADEUP22")
    with pytest.raises(ValueError, match=r"did not store 'pw' of reward 1.*--config"):
        evaluate_recipe(model=tmp_path / "run")
    assert run_recipe(config, quiet=True)["after"]["paid"]["mean"] == 8
