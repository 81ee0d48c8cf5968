import gzip
import json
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


def test_verls_padding_and_an_agents_later_outputs_are_left_out(tmp_path):
    real = [("q", "a", 1, "7f_0_0"), ("q a more", "c", 1, "7f_0_1"), ("q", "b", 0, "7f_1_0")]
    rows = [*real, ("", "", 0, "pad9c_0_0"), ("", "", 0, "pad9c_1_0")]
    write_lines(
        tmp_path / "1.jsonl", [dict(zip(("input", "output", "score", "uid"), row, strict=True)) for row in rows]
    )
    assert read(tmp_path, ["score"]) == [("q", [("a", 1), ("b", 0)])]
    assert "Left out rows that only pad a batch: 2." in open_dump(tmp_path).notes


def test_swifts_repeats_and_evaluations_are_left_out(tmp_path):
    def line(step, prompt, **more):
        return dumps.swift_line(step, [(prompt, GROUPS[1][1])], solution="7", **more)

    lines = [line(0, "eval"), line(2, "a", entropy=1), line(4, "a", entropy=2), line(6, "b"), line(6, "eval")]
    write_lines(tmp_path / "completions.jsonl", [*lines, line(7, "eval too"), line(8, "c"), line(8, "c")])
    history = [{"step": 6, "loss": 0}, {"step": 6, "eval_loss": 0}, {"step": 7, "eval_loss": 0}]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert [prompt for prompt, _ in read(tmp_path)] == ["a", "b", "c"]
    assert next(open_dump(tmp_path).samples(0)).columns["answer"] == "7"


def test_swift_under_megatron_and_ray(tmp_path):
    line = dumps.swift_line(0)
    line["gen_step"] = list(map(int, line.pop("step")))
    assert read(write_lines(tmp_path / "megatron.jsonl", [line])) == GROUPS
    rows = [{"gen_step": step, "prompt": "q", "completion": "a", "reward": step} for step in (0, 0, 1, 1)]
    assert read(write_lines(tmp_path / "ray.jsonl", rows), ["reward"]) == [("q", [("a", n)] * 2) for n in (0, 1)]


CHATS = [([{"role": "user", "content": prompt}], rows) for prompt, rows in GROUPS]


@pytest.mark.parametrize("write", dumps.CHAT_LAYOUTS)
def test_traces_give_the_same_groups_and_their_tasks_fields(tmp_path, write):
    assert read(write(tmp_path)) == CHATS
    assert next(open_dump(tmp_path).samples(0))[2:] == (False, {"idx": 0, "answer": "7"})


def test_prime_rls_older_files_are_read_in_the_order_of_their_steps(tmp_path):
    for step, groups in ((10, CHATS[1:]), (9, CHATS[:1])):
        lines = [dumps.result(*row) for row in dumps.interleaved(groups)]
        lines = [line | {"completion": [{"role": "assistant", "content": line["completion"]}]} for line in lines]
        for name in ("train", "eval"):
            write_lines(tmp_path / f"step_{step}" / f"{name}_rollouts.jsonl", lines)
    assert read(tmp_path) == CHATS


def test_bare_traces_with_plain_rewards(tmp_path):
    traces = [dumps.episode(0, "q", "a", 0, 0, rewards={"x": x})["traces"][0] for x in (0.5, 1.0)]
    lines = [{"task": {"idx": 0}, "nodes": each["nodes"], "rewards": each["rewards"], "errors": []} for each in traces]
    lines[0]["nodes"][1]["finish_reason"] = "length"
    path = write_lines(tmp_path / "traces.jsonl", [*lines, lines[0] | {"errors": [{"type": "Timeout"}]}])
    assert read(path, ["x", "reward"])[0][1] == [("a", 0.5, 0.5), ("a", 1, 1)]
    assert [sample.truncated for sample in open_dump(path).samples(0)] == [True, None]


def test_failed_rollouts_judges_and_other_prompts_do_not_join_a_group(tmp_path):
    def line(text, prompt="q", **changes):
        return dumps.episode(0, prompt, text, 1, 0, **changes) | {"group": {"id": "g"}}

    judge = line("judge", agent={"name": "judge", "trainable": False})
    lines = [line("a"), line("failed", ok=False), judge, line("") | {"traces": []}, line("c", "other"), line("b")]
    assert [[row[0] for row in rows] for _, rows in read(write_lines(tmp_path / "a.jsonl", lines))] == [
        ["a", "b"],
        ["c"],
    ]
    assert "Left out rollouts that failed: 2." in open_dump(tmp_path).notes


def test_verifiers_tools_and_calls_take_the_form_that_templates_read(tmp_path):
    tool, call = {"name": "f", "parameters": {}}, {"id": "1", "name": "f", "arguments": '{"a": 1}'}
    turn = {"role": "assistant", "content": None, "tool_calls": [json.dumps(call)]}
    line = dumps.result(0, CHATS[0][0], [turn], 1, 0) | {"tool_defs": [tool | {"strict": None}], "is_truncated": True}
    sample = next(open_dump(write_lines(tmp_path / "results.jsonl", [line] * 2)).samples(0))
    assert sample.turn["tool_calls"] == [{"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}]
    assert sample.truncated and sample.columns["tools"] == [{"type": "function", "function": tool}]


def test_scores_with_decimal_commas(tmp_path):
    (path := tmp_path / "a.csv").write_text("input;output;gts;x;y\nq;1,5;2,5;0,5;1.250\nq;b;2,5;-1,25;\n")
    assert read(path) == [("q", [("1,5", 0.5, 1250), ("b", -1.25, None)])]
    assert next(open_dump(path).samples(0)).columns["gts"] == "2,5"
    (path := tmp_path / "b.csv").write_text('input,output,x,y\nq,a,"1,250",1\nq,b,"2,500",0\n')
    assert read(path, "y") == [("q", [("a", 1), ("b", 0)])]
    with pytest.raises(ValueError, match=r"line 2: '1,250' in column 'x' is not a number.*Its comma is ambiguous"):
        open_dump(path).find_score("x")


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
EPISODE = 0, "q", "a", 1, 0
SAMPLED = {"message": {"role": "assistant", "content": "a"}, "sampled": True}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"format_version": 1, "step": 1, "batch": 1, "weights": {}, "rewards": {"x": [0, 1]}}], "log_reward_text"),
        ([{"uid": "a_0_0", "x": 1}], "line 1: there is no text of the completion"),
        ([{"Prompt": None, "output": "a", "x": 1}], "line 1 has nothing in the column 'Prompt'"),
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
        ([ROW, ROW | {"output": [{"role": "tool", "content": "4"}]}], "the role 'tool', which the model did not write"),
        ([dumps.episode(*EPISODE, nodes=[SAMPLED] * 2)], "which tokens the model wrote"),
        ([dumps.episode(*EPISODE, response_rewrites=[{"handler": "h"}])], "rewrote the reply"),
        ([dumps.episode(*EPISODE, nodes=[SAMPLED | {"parent": 5}])], "line 1 is not a rollout as verifiers writes"),
        ([dumps.episode(*EPISODE, ok=False)], "no completions. Left out rollouts that failed: 1"),
        ([dumps.swift_line(1, num_turns=2)], "line 1 has rollouts of several turns"),
        ([dumps.swift_line(1) | {"x": [1]}], "line 1: the lists differ in length"),
        ([dumps.swift_line(1), ROW], "line 2 is not a line of ms-swift's log"),
        ([ROW | {f"own{n}": 1} for n in range(1001)], "line 1000: the dump has more than 1,000 different columns"),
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
