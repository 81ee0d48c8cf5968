import json
import shutil
from collections import Counter

import numpy as np
import pytest

from tests.recipe.support import write_recipe
from trl_multiadv.analysis.report import write_report
from trl_multiadv.cli import main
from trl_multiadv.recipe import evaluate_recipe, run_recipe
from trl_multiadv.runs.reward_log import read_groups

pytestmark = pytest.mark.long

MIXTURE = {
    "sums": {"dataset_name": "task:arithmetic", "task_kwargs": {"size": 16}, "rewards": ["digits"]},
    "triage": {"dataset_name": "tickets.csv", "prompt_column": "text", "eval_size": 3, "share": 3, "rewards": "team"},
}
REWARDS = [
    {"use": "own.py:vowels"},
    {"use": "own.py:digits"},
    {"name": "team", "use": "json_field", "field": "t", "answer_column": "t"},
]


def write(folder, model, **changes):
    (folder / "tickets.csv").write_text("text,t,kind\n" + "".join(f"ticket {n},bug,{n % 2}\n" for n in range(8)))
    settings = {"dataset_name": None, "task_kwargs": None, "mixture": MIXTURE, "rewards": REWARDS}
    return write_recipe(folder, model, **settings | changes)


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    run_recipe(write(folder, tiny_model), quiet=True)
    return folder / "run"


def test_each_task_has_its_share_and_only_its_own_rewards(run):
    groups = list(read_groups(run))
    assert Counter(group["task"] for group in groups) == {"sums": 1, "triage": 3}
    scored = {(group["task"], name) for group in groups for name, got in group["rewards"].items() if None not in got}
    assert scored == {("sums", "vowels"), ("sums", "digits"), ("triage", "vowels"), ("triage", "team")}


def test_results_hold_each_tasks_figures(run):
    results = json.loads((run / "results.json").read_text())
    sums, triage = results["by_task"]["sums"], results["by_task"]["triage"]
    assert (list(sums["gain"]), list(triage["gain"])) == (["vowels", "digits"], ["vowels", "team"])
    for when in ("before", "after"):
        means = results["by_prompt"][when]["vowels"]
        assert sums[when]["vowels"]["mean"] == pytest.approx(np.mean(means[:6]))
        assert triage[when]["vowels"]["mean"] == pytest.approx(np.mean(means[6:]))
        assert sums[when]["digits"]["mean"] == pytest.approx(results[when]["digits"]["mean"])
        lengths = [each["lengths"]["sampled"][when]["mean"] for each in (sums, triage, results)]
        assert (6 * lengths[0] + 3 * lengths[1]) / 9 == pytest.approx(lengths[2])
    assert "tickets.csv" in json.loads((run / "run.json").read_text())["files"]


def test_the_report_shows_each_task_also_before_the_run_ends(run, tmp_path):
    results = json.loads((run / "results.json").read_text())
    shutil.copy(run / "run.json", tmp_path)
    for page, when in ((run / "report.html", "after"), (write_report(tmp_path), "before")):
        table = page.read_text().partition("By task")[2].partition("</table>")[0]
        sums, _, triage = table.partition("<b>triage</b>")
        assert "digits" in sums and "team" not in sums and "team" in triage and "digits" not in triage
        assert f"{results['by_task']['triage'][when]['vowels']['mean']:.2f}\n" in triage
    assert "<title>triage</title></polyline>" in (run / "report.html").read_text()


def test_eval_scores_all_tasks_or_one(run, capsys):
    main(["eval", "--model", str(run)])
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines() if line.startswith("triage")] == [
        ["triage", name] for name in ("vowels", "team", "(tokens)")
    ]
    main(["eval", "--model", str(run), "--task", "triage", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["held_out"]["prompts"], list(report["by_task"])) == (3, ["triage"])
    assert list(report["sampled"]["rewards"]) == ["vowels", "team"]
    with pytest.raises(ValueError, match="Did you mean 'triage'"):
        evaluate_recipe(model=run, task="triag")


def test_compare_pairs_each_task_by_seed(tiny_model, tmp_path, capsys):
    flags = ["compare", "--config", str(write(tmp_path, tiny_model, eval_greedy=False, max_steps=1)), "--quiet"]
    flags += ["--estimators", "gdpo", "rloo", "--seeds", "0", "1", "--task_shares", "{triage: 0}"]
    main(flags)
    assert "Task triage" in capsys.readouterr().out
    main([*flags, "--json"])
    summary = json.loads(capsys.readouterr().out)

    def mean(name):
        files = (tmp_path / "run-compare" / name).glob("seed-*/results.json")
        return np.mean([json.loads(file.read_text())["by_task"]["sums"]["after"]["vowels"]["mean"] for file in files])

    figure = summary["estimators"]["rloo"]["by_task"]["sums"]["rewards"]["vowels"]
    assert (figure["mean"], figure["difference"]["mean"]) == pytest.approx((mean("rloo"), mean("rloo") - mean("gdpo")))
    assert {group["task"] for group in read_groups(tmp_path / "run-compare" / "rloo" / "seed-0")} == {"sums"}


def test_a_task_column_gives_the_figures_for_one_file(tiny_model, tmp_path, capsys):
    data = {"dataset_name": "tickets.csv", "eval_dataset_name": "new.csv", "prompt_column": "text", "eval_size": 8}
    (tmp_path / "new.csv").write_text("text,t,kind\n" + "".join(f"new {n},bug,{n % 2}\n" for n in range(8)))
    config = write(tmp_path, tiny_model, mixture=None, task_column="kind", max_steps=1, **data)
    main(["train", "--config", str(config)])
    assert "By task" in capsys.readouterr().out
    by_task = json.loads((tmp_path / "run" / "results.json").read_text())["by_task"]
    assert {task: own["after"]["vowels"]["prompts"] for task, own in by_task.items()} == {"0": 4, "1": 4}
