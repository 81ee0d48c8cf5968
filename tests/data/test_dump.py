import gzip
import tracemalloc

import pandas as pd
import pytest
from datasets import Dataset

from tests import dumps
from tests.dumps import GROUPS, write_lines
from trl_multiadv.data.recorded.dump import open_dump


def read(path, names="xy"):
    dump = open_dump(path)

    def row(group, place, sample):
        scores = (dump.score(dump.find_score(name), group, place) for name in names)
        return sample.turn["content"], *(None if score != score else score for score in scores)

    return [
        (next(dump.samples(group)).prompt, [row(group, *each) for each in enumerate(dump.samples(group))])
        for group in range(len(dump.sizes))
    ]


@pytest.mark.parametrize("write", dumps.LAYOUTS)
def test_every_layout_gives_the_same_groups(tmp_path, write):
    assert read(write(tmp_path / "dump")) == GROUPS


def test_files_as_other_programs_save_them(tmp_path):
    text = (dumps.verl(tmp_path) / "1.jsonl").read_text()
    (tmp_path / "a.jsonl").write_text("\ufeff" + text.replace("\n", "\r\n\r\n").replace('"input"', '"Input"'))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(text.replace('"x": 1.0', '"x": "True"').encode()))
    pd.read_json(tmp_path / "1.jsonl", lines=True).to_csv(tmp_path / "c.csv", sep=";")
    for name in ("a.jsonl", "b.jsonl.gz", "c.csv"):
        assert read(tmp_path / name) == GROUPS


def test_verl_groups_by_step_and_by_the_sample_in_the_uid(tmp_path):
    for step in (10, 9):
        uids = ["p_q_0_0", "r_0_0", "p_q_1_0", "r_1_0"]
        rows = [{"input": "same", "output": uid[0], "score": step, "step": step, "uid": uid} for uid in uids]
        write_lines(tmp_path / f"{step}.jsonl", rows)
    assert read(tmp_path, ["score"]) == [("same", [(text, step)] * 2) for step in (9, 10) for text in "pr"]


def test_trl_tables_whose_messages_differ_in_their_keys(tmp_path):
    turns = [{"role": "assistant", "content": "a"}, {"role": "assistant", "content": "b", "reasoning_content": "c"}]
    prompt = [{"role": "user", "content": "q"}]
    table = {"step": [1, 1], "prompt": [prompt] * 2, "completion": [[turn] for turn in turns], "x": [0.0, 1.0]}
    Dataset.from_dict(table, on_mixed_types="use_json").to_parquet(tmp_path / "completions" / "completions_1.parquet")
    dumps.log(tmp_path)
    (tmp_path / "reward_log.jsonl").write_text('{"format_version": 1}\n')
    assert [sample[:2] for sample in open_dump(tmp_path).samples(0)] == [(prompt, turn) for turn in turns]


ROW = {"input": "q", "output": "a", "x": 1}
TABLE = {"problem": "q", "generations": ["a", "b"], "x": [0, 1]}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"format_version": 1, "step": 1, "batch": 1, "weights": {}, "rewards": {"x": [0, 1]}}], "log_reward_text"),
        ([{"uid": "a_0_0", "x": 1}], "line 1: there is no text of the completion"),
        ([{"generations": ["a", "b"]}], "no text of the prompt"),
        ([ROW, ROW | {"input": "other"}], "no group of two"),
        ([ROW, ROW | {"output": None}], "line 2: a completion has no text"),
        ([ROW, ROW | {"x": "good"}], "line 2: 'good' in column 'x' is not a number"),
        ([ROW, ROW | {"x": float("inf")}], "line 2: reward 'x' is infinite"),
        ([ROW, ROW | {"output": [{"role": "assistant"}, {"role": "tool"}]}], "which tokens the model wrote"),
        ([ROW | {"input": [{"role": "user", "content": [{"type": "image"}]}]}], "an image"),
        ([TABLE, TABLE | {"x": [1]}], "line 2: 'x' has 1 values for 2 completions"),
        ([ROW, [1]], "line 2: a row must be an object"),
        ([], "has no rows"),
    ],
)
def test_refusals(tmp_path, rows, message):
    with pytest.raises(ValueError, match=message):
        read(write_lines(tmp_path / "dump.jsonl", rows), "x")


def test_the_text_is_not_kept_in_memory(tmp_path):
    path = write_lines(tmp_path / "1.jsonl", (ROW | {"input": str(i % 50), "output": "a" * 20_000} for i in range(500)))
    tracemalloc.start()
    try:
        assert open_dump(path).sizes.tolist() == [10] * 50
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 10
    finally:
        tracemalloc.stop()
