import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.learning import codes, report, smollm, tiny
from trl_multiadv.runs.reward_log import read_groups

PAIR = ["--estimators", "gdpo", "decoupled_shrinkage", "--seeds", "2", "--steps", "4"]


def outcome(correct, formatted=1.0):
    rewards = {"correct": np.array(correct), "format": np.broadcast_to(formatted, len(correct))}
    return report.Outcome({"correct": 0.0, "format": 0.0}, rewards, pd.DataFrame({64: correct}), threshold=0.5)


def read(path):
    return json.loads(path.read_text())


def test_toy_rewards():
    batch = {"completions": ["30!", "035", "3?", ""], "code": ["30"] * 4}
    assert codes.first_digit(**batch) == [1, 0, 1, 0]
    assert codes.both_digits(**batch) == [1, 0, 0, 0]
    assert codes.any_digit(**batch) == [1, 1, 1, 0]
    assert codes.few_digits(**batch) == [0.5, 0, 1, 1]
    assert codes.ends_with(**batch, mark="!", points=10) == [10, 0, 0, 0]


def test_the_worst_reward_is_taken_seed_by_seed():
    assert outcome([0.2, 0.9], [0.8, 0.3]).worst.tolist() == [0.2, 0.3]


def test_a_run_that_never_reaches_the_threshold_counts_as_all_its_completions():
    curves = pd.DataFrame([[0.1, 0.5, 0.4], [0.1, 0.2, 0.3]], columns=[64, 128, 192])
    runs = report.Outcome({}, {}, curves, threshold=0.5)
    assert runs.completions.tolist() == [128, 192]
    assert runs.reached.tolist() == [True, False]


def test_holm_adjustment():
    assert report.holm([0.04, 0.01, 0.03, 0.9]).tolist() == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_verdicts_allow_for_the_number_of_tests(capsys):
    outcomes = {
        "ours": outcome([0.5, 0.5, 0.5]),
        "worse": outcome([0.1, 0.11, 0.12]),
        "better": outcome([0.9, 0.91, 0.92]),
        "same": outcome([0.5, 0.5, 0.5]),
        "marginal": outcome([0.3, 0.35, 0.39]),  # p = 0.028 on its own.
    }
    report.print_report({"task": outcomes}, "ours")
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("task ")]
    verdicts = {row[1]: row[-1] for row in rows[1:5]}
    assert verdicts == {"worse": "win", "better": "loss", "same": "tie", "marginal": "tie"}


def test_offline_training_is_not_tested_for_speed(capsys):
    offline = outcome([0.1, 0.11, 0.12])._replace(curves=pd.DataFrame())
    report.print_report({"task": {"ours": outcome([0.5] * 3), "same": outcome([0.5] * 3), "offline": offline}}, "ours")
    worst, speed = capsys.readouterr().out.split("Worst reward")[1].split("Completions to the threshold")
    assert "offline" in worst and "offline" not in speed and "same" in speed


@pytest.mark.parametrize(
    "flags", [["--seeds", "1"], ["--steps", "3"], ["--against", "dr_grpo"], ["--seeds", "1001"], ["--fixed-rates", "1"]]
)
def test_bad_options_are_refused_before_any_work(flags, tmp_path, capsys):
    with pytest.raises(SystemExit):
        tiny.main(["--folder", str(tmp_path / "runs"), *flags])
    assert f"error: {flags[0]} must be" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@pytest.mark.long
def test_tiny_benchmark_trains_at_the_best_searched_rate_and_resumes(tmp_path, capsys):
    codes.prepare(tmp_path, pretraining_steps=20)
    search = ["--search-seeds", "1", "--learning-rates", "0", "0.02"]
    command = ["--folder", str(tmp_path), "--tasks", "scales", *search, *PAIR, "--plot", str(tmp_path / "plot.png")]
    tiny.main(command)
    first = capsys.readouterr()

    def worst(rate):
        after = read(tmp_path / f"scales/search-{rate:g}/gdpo/seed-1000/results.json")["after"]
        return min(after["correct"]["mean"], after["format"]["mean"] / 10)

    assert worst(0) != worst(0.02)
    final = read(tmp_path / "scales/final/gdpo/seed-1/results.json")
    assert final["settings"]["learning_rate"] == max([0, 0.02], key=worst)
    assert "256 [256, 256]" in first.out  # 4 steps of 64 completions.
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    tiny.main(command)
    second = capsys.readouterr()
    assert second.out == first.out
    assert "Run 1 of" in first.err and "Run 1 of" not in second.err


@pytest.mark.slow
def test_ppo_and_offline_training_get_as_many_completions_and_their_own_search(tmp_path):
    codes.prepare(tmp_path, pretraining_steps=20)
    rows = {"gdpo": 0.001, "ppo_g1": 0.02, "recorded": 0.02}
    search = ["--fixed-rates", "0.001", "--search-seeds", "1", "--learning-rates", "0.02"]
    plan = ["--estimators", *rows, "--against", "gdpo", "--seeds", "2", "--steps", "4"]
    tiny.main(["--folder", str(tmp_path), "--tasks", "scales", *search, *plan])
    for row, rate in rows.items():
        run = tmp_path / "scales/final" / row / "seed-1"
        assert read(run / "results.json")["settings"]["learning_rate"] == rate
        assert sum(len(group["advantages"]) for group in read_groups(run)) == 256


@pytest.mark.slow
def test_smollm_benchmark_runs_its_recipe(tiny_model, tmp_path, capsys):
    smollm.main(["--folder", str(tmp_path), "--model", tiny_model, *PAIR])
    assert "Held-out accuracy of greedy decoding" in capsys.readouterr().out
    assert [read(path)["steps"] for path in tmp_path.glob("*/seed-*/results.json")] == [4] * 4
