import numpy as np
import pytest

from benchmarks.learning import frontier, guesses, targets


def test_the_best_trade_offs_by_hand():
    # One guess a key hits 15 + 13 + 11 + 9 + 7 + 6 + 4 + 3 = 68 of 128 rows. The first three keys are wrong on 9.
    assert guesses.best(["hit"], {"tokens": {"at_most": 5}}) == pytest.approx(126 / 128)
    assert guesses.best(["right"], {"wrong": {"at_most": 1}}) == pytest.approx(68 / 128)
    assert guesses.best(["right"], {"wrong": {"at_most": 9 / 128}}) == pytest.approx(39 / 128)
    # Betting on the two likeliest keys wins 15 + 14 of 128 rows, and loses 3.
    assert guesses.best(["won"], {"lost": {"at_most": 3 / 128}}) == pytest.approx(29 / 128)


def test_runs_are_counted_by_their_worst_target():
    bounds = {"tokens": {"at_most": 3}, "clean": {"at_least": 0.8}}
    means = np.array([[0, 2.9, 0.81], [0, 2.5, 0.81], [0, 3.1, 0.81], [0, 2.9, 0.76]])
    assert targets.counts("two", bounds, means) == [2, 3, 2]


@pytest.mark.slow
def test_the_benchmarks_run(tmp_path, capsys):
    sizes = ["--folder", str(tmp_path), "--steps", "2", "--seeds", "1", "--tasks", "length"]
    targets.main([*sizes, "--few-seeds", "1", "--grid", "--estimators", "rloo"])
    assert "tokens at most 3.5" in capsys.readouterr().out
    frontier.main(sizes)
    assert "separate runs" in capsys.readouterr().out


def test_the_long_games_best_answer_without_a_bound_breaks_the_bound():
    greedy, careful = max(guesses.DIGITS) * guesses.LONG, ("554" * guesses.LONG)[: guesses.LONG]
    assert guesses.streak([greedy, careful]) == [1, 0]
    bests = [guesses.best(["high"], {"streak": {"at_most": bound}}) for bound in (1, 0)]
    assert guesses.high([greedy, careful]) == pytest.approx(bests)
