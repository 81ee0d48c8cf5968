import json
import sys

import pytest

from trl_multiadv.data.loading import DataArguments, load_splits


def task(name, eval_size=None, **options):
    arguments = DataArguments(f"task:{name}", task_kwargs=options, eval_size=eval_size, prompt_format="plain")
    return [split and list(split) for split in load_splits(arguments, required_columns={})]


def prompts(rows):
    return {row["prompt"] for row in rows}


def test_arithmetic_answers_follow_operator_precedence():
    train, held_out = task("arithmetic", size=300, operands=4, operators="+-*", min_operand=2, max_operand=12)
    assert (len(train), len(held_out)) == (300, 200)
    assert all(str(eval(row["prompt"].removeprefix("What is ").removesuffix("?"))) == row["answer"] for row in train)


def test_a_small_task_gives_every_prompt_once_and_holds_out_a_fifth():
    train, held_out = task("arithmetic", max_operand=9)
    assert (len(train), len(held_out)) == (80, 20)
    assert prompts(train + held_out) == {f"What is {a}+{b}?" for a in range(10) for b in range(10)}


def test_held_out_prompts_depend_on_the_task_seed_and_not_on_the_size():
    held_out = task("arithmetic", 20, size=10)[1]
    assert held_out == task("arithmetic", 20, size=500)[1] != task("arithmetic", 20, size=10, seed=1)[1]
    assert task("arithmetic", 0, size=10)[1] is None


@pytest.mark.parametrize("name", ["knights_knaves", "countdown", "maze"])
def test_a_puzzle_carries_what_its_scorer_needs(name):
    reasoning_gym = pytest.importorskip("reasoning_gym")
    train, held_out = task(name, 3, size=5)
    assert len(prompts(train + held_out)) == 8
    assert not prompts(train) & prompts(task(name, 3, size=5, seed=1)[0])
    for row in train:
        assert "<answer>" in row["prompt"]
        assert reasoning_gym.get_score_answer_fn(name)(row["answer"], json.loads(row["puzzle"])) == 1


def test_puzzle_options_reach_reasoning_gym():
    pytest.importorskip("reasoning_gym")
    train, _ = task("countdown", 0, size=3, min_numbers=3, max_numbers=3)
    assert [len(json.loads(row["puzzle"])["metadata"]["numbers"]) for row in train] == [3, 3, 3]
    with pytest.raises(ValueError, match="Did you mean 'n_people'"):
        task("knights_knaves", people=3)
    with pytest.raises(ValueError, match="task:maze: reasoning-gym cannot make puzzles"):
        task("maze", min_dist=-1)


def test_a_puzzle_that_cannot_be_made_is_skipped_unless_none_can(monkeypatch):
    maze = pytest.importorskip("reasoning_gym.games.maze").MazeDataset
    make = maze.__getitem__

    def every_third(self, index):
        if index % 3:
            raise RuntimeError("gave up")
        return make(self, index)

    with pytest.raises(ValueError, match=r"cannot make puzzles .* Could not"):
        task("maze", min_grid_size=4, max_grid_size=4, min_dist=9)
    monkeypatch.setattr(maze, "__getitem__", every_third)
    rows, _ = task("maze", 0, size=30)
    assert [json.loads(row["puzzle"])["metadata"]["source_index"] for row in rows] == list(range(0, 90, 3))


def test_puzzles_name_the_extra_when_it_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "reasoning_gym.factory", None)
    with pytest.raises(ValueError, match=r"task:maze: .*pip install reasoning-gym"):
        task("maze")


def test_each_code_problem_is_solved_by_its_answer_and_by_no_constant():
    train, held_out = task("code")
    assert (len(train), len(held_out)) == (2000, 200)
    for row in train[:300]:
        exec("\n".join([row["answer"], *row["tests"]]), {})
        assert len({test.rpartition("==")[2] for test in row["tests"]}) > 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("arithmetics", {}, "Did you mean 'task:arithmetic'"),
        ("arithmetic", {"max_operands": 5}, "Did you mean 'max_operand'"),
        ("arithmetic", {"operators": "/"}, "operators must be"),
        ("arithmetic", {"operators": 5}, "operators must be"),
        ("arithmetic", {"min_operand": 5, "max_operand": 1}, "min_operand <= max_operand"),
        ("arithmetic", {"size": 0}, "size must be"),
        ("arithmetic", {"max_operand": 1, "eval_size": 4}, "only 4 distinct prompts"),
    ],
)
def test_bad_task(name, options, message):
    with pytest.raises(ValueError, match=message):
        task(name, **options)
