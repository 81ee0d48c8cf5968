import numpy as np
import pytest

from benchmarks.learning import guesses, targets


def test_the_best_trade_offs_by_hand():
    # One guess a key hits 15 + 13 + 11 + 9 + 7 + 6 + 4 + 3 = 68 of 128 rows. The first three keys are wrong on 9.
    assert guesses.best(["hit"], {"tokens": {"at_most": 5}}) == pytest.approx(126 / 128)
    assert guesses.best(["right"], {"wrong": {"at_most": 1}}) == pytest.approx(68 / 128)
    assert guesses.best(["right"], {"wrong": {"at_most": 9 / 128}}) == pytest.approx(39 / 128)


def test_runs_are_counted_by_their_worst_target():
    bounds = {"tokens": {"at_most": 3}, "clean": {"at_least": 0.8}}
    means = np.array([[0, 2.9, 0.81], [0, 2.5, 0.81], [0, 3.1, 0.81], [0, 2.9, 0.76]])
    assert targets.counts("two", bounds, means) == [2, 3, 2]


@pytest.mark.slow
def test_the_benchmark_runs_and_draws(tmp_path, capsys):
    sizes = ["--steps", "2", "--seeds", "2", "--few-seeds", "1", "--tasks", "length", "--estimators", "rloo"]
    targets.main(["--folder", str(tmp_path), *sizes, "--plot", str(tmp_path / "targets.png")])
    assert "tokens at most 3.5" in capsys.readouterr().out and (tmp_path / "targets.png").stat().st_size > 10_000
