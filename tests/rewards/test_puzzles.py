import json

import pytest

from trl_multiadv.rewards import puzzle_accuracy

pytest.importorskip("reasoning_gym")


def entry(task):
    import reasoning_gym

    return reasoning_gym.create_dataset(task, size=1, seed=0)[0]


def scores(puzzle, *answers, **options):
    completions = [f"<answer>{answer}</answer>" for answer in answers]
    return puzzle_accuracy(**options)(completions=completions, puzzle=[json.dumps(puzzle)] * len(answers))


COUNTDOWN = {"answer": "2*3 + 4", "metadata": {"source_dataset": "countdown", "numbers": [2, 3, 4], "target": 10}}


@pytest.mark.parametrize(
    "task", ["countdown", "knights_knaves", "maze", "n_queens", "spiral_matrix", "simple_integration", "rearc"]
)
def test_the_oracles_answer_scores_one(task):
    puzzle = entry(task)
    assert scores(puzzle, puzzle["answer"], "987654", partial_credit=False) == [1, 0]


def test_the_librarys_scorer_accepts_another_solution_and_gives_partial_credit():
    assert scores(COUNTDOWN, "4 + (3 * 2)", "2 + 3 + 4") == [1, 0.05]


def test_only_the_last_answer_block_counts():
    right, wrong = "<answer>\n2*3+4\n</answer>", "<answer></answer>"
    completions = [wrong + right, right + wrong, "2*3+4", "<answer>2*3+4"]
    assert puzzle_accuracy()(completions=completions, puzzle=[COUNTDOWN] * 4) == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "task",
    [
        *("countdown", "puzzle24", "polynomial_multiplication", "simple_integration", "intermediate_integration"),
        *("n_queens", "spiral_matrix", "binary_matrix", "string_insertion"),
    ],
)
def test_an_answer_is_never_run_as_code(task, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert scores(entry(task), code, repr(code), f"[{code}]", partial_credit=False) == [0, 0, 0]
    assert not (tmp_path / "ran").exists()


def test_an_integral_may_use_sympys_plain_functions_and_any_constant_but_not_ask_sympy():
    puzzle = {
        "answer": "x**2",
        "metadata": {"source_dataset": "simple_integration", "integrand": "2*x", "variable": "x"},
    }
    assert scores(puzzle, "Pow(x, 2) + c_1", "Integer(1)*x**2 + const") == [1, 1]
    assert scores(puzzle, "integrate(2*x)", "integrate(2*x, x)", "Integral(2*x)", "diff(x**3/3)") == [0] * 4


def test_countdown_cannot_make_a_number_from_letters():
    assert scores(COUNTDOWN, "2 + 3 + 4 + x/x", "2 + 3 + 4 - cos(pi)") == [0, 0]


def test_a_power_tower_is_cut_off():
    assert scores(COUNTDOWN, "9**9**9**9", "2*3+4", timeout=0.3) == [0, 1]


def test_an_unknown_task_gives_none():
    with pytest.warns(UserWarning, match="Did you mean 'countdown'"):
        assert scores({"answer": "1", "metadata": {"source_dataset": "countdwn"}}, "1") == [None]


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr("trl_multiadv.rewards.puzzles.accuracy.find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"pip install reasoning-gym"):
        puzzle_accuracy()
