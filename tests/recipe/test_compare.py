import json
import shutil

import pytest

from tests import dumps
from tests.recipe.support import write_recipe
from trl_multiadv.recipe import compare_recipe


def test_runs_are_paired_skipped_when_finished_and_guarded_against_changes(tmp_path, tiny_model):
    config = write_recipe(tmp_path, tiny_model, eval_greedy=False, save_final_model=False, use_cpu=True)
    own = {"frozen": {"estimator": "dvao", "learning_rate": "0"}}

    def compare(seeds, **overrides):
        return compare_recipe(config, ["gdpo", "frozen"], seeds, overrides, per_estimator=own, quiet=True)

    def results(name, seed):
        return json.loads((tmp_path / f"run-compare/{name}/seed-{seed}/results.json").read_text())

    assert compare([0])["estimators"]["frozen"]["rewards"]["digits"]["difference"]["verdict"] == "too few seeds"
    first = (tmp_path / "run-compare/gdpo/seed-0/results.json").stat().st_mtime_ns
    summary = compare([0, 1])
    assert (tmp_path / "run-compare/gdpo/seed-0/results.json").stat().st_mtime_ns == first

    for seed in (0, 1):
        assert results("gdpo", seed)["before"] == results("frozen", seed)["before"] == results("frozen", seed)["after"]
    assert results("gdpo", 0)["by_prompt"]["before"] != results("gdpo", 1)["by_prompt"]["before"]
    gain = sum(results("gdpo", seed)["gain"]["digits"]["mean"] for seed in (0, 1)) / 2
    assert summary["estimators"]["frozen"]["rewards"]["digits"]["difference"]["mean"] == pytest.approx(-gain)

    with pytest.raises(ValueError, match="max_steps was 2 and is now 3"):
        compare([0, 1, 2], max_steps=3)


@pytest.mark.parametrize(
    ("estimators", "seeds", "own", "message"),
    [
        (["gdpo", "dvoa"], [0], {}, "Did you mean 'dvao'"),
        (["gdpo", "GDPO"], [0], {}, "different values"),
        (["gdpo"], [1, "1"], {}, "different values"),
        (["../up"], [0], {}, "cannot name a folder"),
        (["gdpo"], [0], {"gpdo": {"beta": 0.1}}, "not being compared"),
        (["gdpo"], [0], {"gdpo": {"seed": 3}}, "sets 'seed' for each run"),
        (["gdpo", "rloo"], [0], {"rloo": {"estimator_kwargs": {"scale": "batch"}}}, "scale"),
        (["gdpo"], [0], {"gdpo": {"eval_size": 0}}, "needs held-out prompts"),
    ],
)
def test_a_bad_plan_is_refused_before_the_first_run(tmp_path, tiny_model, estimators, seeds, own, message):
    with pytest.raises(ValueError, match=message):
        compare_recipe(write_recipe(tmp_path, tiny_model), estimators, seeds, per_estimator=own)
    assert not (tmp_path / "run-compare").exists()


@pytest.mark.long
def test_every_arm_reads_a_plain_dump_as_plain_text(tmp_path, tiny_model):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "chat_template.jinja").unlink()
    keys = {"dataset_name": None, "task_kwargs": None, "prompt_format": "chat", "eval_size": 1, "max_steps": 1}
    dump = str(dumps.verl(tmp_path / "dump"))
    config = write_recipe(tmp_path, str(model), recorded_rollouts=dump, eval_greedy=False, **keys)
    compare_recipe(config, ["gdpo", "dvao"], [0], quiet=True)
    first, second = (json.loads(path.read_text()) for path in tmp_path.glob("run-compare/*/seed-0/results.json"))
    assert (first["before"], first["held_out"]) == (second["before"], second["held_out"])
