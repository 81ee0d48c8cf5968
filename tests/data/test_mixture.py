import json

import pytest

from trl_multiadv.data.mixture import Mixture


def load(folder, files, required=None, parts=None, **defaults):
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    parts = {name: {"dataset_name": f"{name}.jsonl", **(parts or {}).get(name, {})} for name in files}
    mixture = Mixture.parse({"mixture": parts, **defaults})
    return mixture.load({name: (required or {}).get(name, {}) for name in files}, folder)


def numbered(word, count, **cells):
    return [{"prompt": f"{word} {number}", **cells} for number in range(count)]


@pytest.mark.parametrize(
    "cells",
    [(1, "007"), (1, 0.3), (True, 1), (2**60 + 1, 0.5), ([1], "[1]"), ({"x": 1}, {"y": 2}), ([1, "a"], [2, "b"])],
)
def test_every_cell_comes_back_as_its_file_had_it(tmp_path, cells):
    files = {name: numbered(name, 1, answer=cell) for name, cell in zip("ab", cells, strict=True)}
    train, _ = load(tmp_path, files | {"c": numbered("c", 1, extra=[1, "x"])}, prompt_format="plain")
    assert repr([(row["task"], row["answer"], row["extra"]) for row in train]) == repr(
        [("a", cells[0], None), ("b", cells[1], None), ("c", None, [1, "x"])]
    )


def test_parts_take_the_top_level_keys_and_hold_out_their_own_rows(tmp_path, caplog):
    files = {"a": numbered("a", 5), "b": [{"Question": f"b {n}"} for n in range(4)], "c": numbered("c", 2, own=1)}
    parts = {"b": {"prompt_column": "question", "eval_size": 1, "system_prompt": None}, "c": {"eval_size": 0}}
    train, held_out = load(tmp_path, files, {"c": {"own": "r", "task": "r"}}, parts, eval_size=2, system_prompt="Hi")
    assert ("".join(train["task"]), "".join(held_out["task"])) == ("aaabbbcc", "aab")
    assert [[message["role"] for message in row["prompt"]] for row in held_out][1:] == [["system", "user"], ["user"]]
    assert held_out[0]["own"] is None
    assert caplog.messages == ["Task 'c' has no held-out rows, so it gets no figures. Set its eval_size."]


def test_a_prompt_that_another_task_trains_on_is_not_held_out(tmp_path, caplog):
    train, held_out = load(tmp_path, {"a": numbered("q", 12), "b": numbered("q", 6)}, parts={"a": {"eval_size": 8}})
    assert 0 < len(held_out) < 8
    assert not {str(row["prompt"]) for row in train} & {str(row["prompt"]) for row in held_out}


def test_a_files_own_task_column_is_kept_under_another_task_column(tmp_path, caplog):
    files = {"a": numbered("a", 1, task="own")}
    assert load(tmp_path, files, task_column="part")[0][0].items() >= {"task": "own", "part": "a"}.items()
    assert not caplog.messages
    assert load(tmp_path, files)[0][0]["task"] == "a"
    assert "set task_column" in caplog.text


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"shar": 1}, "Task 'b': Unknown option 'shar'. Did you mean 'share'"),
        ({"share": -1}, "Task 'b': share must be at least 0"),
        ({"share": "25%"}, "Task 'b': share must be a finite number"),
        ({"rewards": [{"use": "citations"}]}, "Task 'b': .*names"),
        ({"dataset_name": None}, "Task 'b': It needs 'dataset_name'"),
        ({"prompt_column": "text"}, "Task 'b': .*b.jsonl has no column 'text'"),
        ({"prompt_format": "plain"}, "the same prompt_format"),
    ],
)
def test_a_mistake_names_its_task(tmp_path, part, words):
    with pytest.raises(ValueError, match=words):
        load(tmp_path, {"a": numbered("a", 1), "b": numbered("b", 1)}, parts={"b": part})


def test_the_gaps_in_each_tasks_own_column_take_no_memory(tmp_path):
    files = {f"t{n}": numbered(f"q{n}", 200, **{f"own{n}": n}) for n in range(20)}
    train, _ = load(tmp_path, files, prompt_format="plain", eval_size=100)
    assert train["own7"][:] == [None] * 700 + [7] * 100 + [None] * 1200
    assert len(train.data.to_batches()) == 20
    own = train.data.table.drop_columns(["prompt", "task"])
    assert own.get_total_buffer_size() < 3 * 8 * len(train)


def test_too_many_columns_among_the_tasks_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("trl_multiadv.data.limits.MOST_COLUMNS", 3)
    with pytest.raises(ValueError, match="The mixture has more than 3 different columns"):
        load(tmp_path, {name: numbered(name, 1, **{name: 1}) for name in "abc"})
