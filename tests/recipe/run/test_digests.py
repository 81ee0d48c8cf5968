import os

import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.recipe import compare_recipe, frontier_recipe, run_recipe
from trl_multiadv.recipe.run.digests import digests

QUICK = {"max_steps": 1, "eval_greedy": False, "eval_size": 2}


def write_reward(path, value):
    path.write_text(f"import os\nVALUE = {value}\ndef value(completions, **_): return [VALUE] * len(completions)")


@pytest.mark.parametrize("source", ["edited.py", "edited_module"])
def test_a_second_run_in_one_process_has_the_edited_reward(tiny_model, tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    config = write_recipe(tmp_path, tiny_model, rewards=[{"use": f"{source}:value"}], **QUICK)
    for value in (1, 50):
        write_reward(tmp_path / f"{source.removesuffix('.py')}.py", value)
        assert run_recipe(config, quiet=True)["after"]["value"]["mean"] == value


def test_an_edit_is_a_change_for_a_run_that_resumes(tiny_model, tmp_path):
    config = write_recipe(tmp_path, tiny_model, rewards=[{"use": "a.py:value"}], save_strategy="steps", **QUICK)
    write_reward(tmp_path / "a.py", 1)
    run_recipe(config, quiet=True)
    write_reward(tmp_path / "a.py", 2)
    with pytest.raises(ValueError, match="no step is left"):
        run_recipe(config, {"resume_from_checkpoint": True})
    assert run_recipe(config, {"resume_from_checkpoint": True, "max_steps": 2})["gain"] == {}


@pytest.mark.parametrize(
    "command",
    [
        lambda config: compare_recipe(config, ["gdpo"], [0], quiet=True),
        lambda config: frontier_recipe(config, "digits.at_most", [5, 9], {"validation_size": 4}, quiet=True),
    ],
    ids=["compare", "frontier"],
)
def test_runs_that_belong_together_refuse_an_edited_file(tiny_model, tmp_path, command):
    command(
        config := write_recipe(
            tmp_path, tiny_model, rewards=[{"use": "own.py:vowels"}, {"use": "own.py:digits"}], **QUICK
        )
    )
    (tmp_path / "own.py").write_text((tmp_path / "own.py").read_text().replace("aeiou", "xyz"))
    with pytest.raises(ValueError, match=r"own\.py has changed since the run in"):
        command(config)


def test_a_folder_of_data_has_a_digest(tmp_path):
    (tmp_path / "rows").mkdir()
    found = []
    for text in ("a", "b"):
        (tmp_path / "rows/train.csv").write_text(text)
        found.append(digests({"dataset_name": "rows"}, tmp_path)["rows"])
    assert found[0] != found[1]


def test_one_arms_variables_reach_no_other(tiny_model, tmp_path):
    write_reward(tmp_path / "a.py", "int(os.environ.get('ARM_LEVEL', 1))")
    config = write_recipe(tmp_path, tiny_model, rewards=[{"use": "a.py:value"}], **QUICK)
    own = {"gdpo": {"env": {"ARM_LEVEL": 7}}}
    arms = compare_recipe(config, ["gdpo", "rloo"], [0], per_estimator=own, quiet=True)["estimators"]
    assert [arm["rewards"]["value"]["mean"] for arm in arms.values()] == [7, 1] and "ARM_LEVEL" not in os.environ
