import io
import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from tests import dumps
from tests.estimators.rows import SIGNED
from trl_multiadv import explain_advantages
from trl_multiadv.analysis.replay import blocks
from trl_multiadv.cli import main
from trl_multiadv.estimators.diagnostics import diagnose
from trl_multiadv.estimators.explain import concatenate
from trl_multiadv.estimators.registry import ESTIMATORS
from trl_multiadv.runs import reward_log

WITHIN_GROUP = ("reward_sum", "advantage_sum", "dvao", "rloo", "dr_grpo", "maxrl")
CSV = "group,correct,length\na,1,12.5\na,0,1040.25\na,0,-3.5\nb,1,1.125\nb,1,\nc,0,7\nc,1,8.75\n"
SEMICOLONS = CSV.replace(",", ";").replace(".", ",")


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.fixture
def replay(tmp_path, capsys):
    """Run the command on a path or on the text of a CSV file, and return its report or its error."""

    def replay(source, *flags):
        if isinstance(source, str):
            (tmp_path / "rewards.csv").write_bytes(source.encode())
            source = tmp_path / "rewards.csv"
        status = main(["replay", str(source), "--json", *flags])
        replay.out, replay.err = capsys.readouterr()
        return replay.err if status else json.loads(replay.out, parse_constant=refuse)

    return replay


def as_csv(batches):
    """Batches of groups of rows of two rewards."""
    rows = [
        (step, group, *row)
        for step, batch in enumerate(batches)
        for group, completions in enumerate(batch)
        for row in completions
    ]
    return pd.DataFrame(rows, columns=["step", "group", "x", "y"]).to_csv(index=False)


def ragged_batches():
    rng = np.random.default_rng(0)

    def group():
        size = rng.integers(1, 8)
        values = np.column_stack([rng.integers(2, size=size), rng.integers(4, size=size) * 2.5])
        return np.where(rng.random((size, 2)) < 0.1, np.nan, values)

    return [[group() for _ in range(rng.integers(1, 7))] for _ in range(25)]


def explained(batches, name, weights):
    """Each batch on its own, by the public function."""
    parts = []
    for batch, each in zip(batches, weights, strict=True):
        padded = [np.pad(group, ((0, 8 - len(group)), (0, 0)), constant_values=np.nan) for group in batch]
        parts.append(explain_advantages(np.array(padded), name, each))
    return concatenate(parts), torch.tensor(
        [[i < len(group) for i in range(8)] for batch in batches for group in batch]
    )


def assert_matches_training(report, batches, weights):
    assert list(report["estimators"]) == list(ESTIMATORS)
    for name, figures in report["estimators"].items():
        expected = diagnose(*explained(batches, name, weights))
        assert figures["no_signal_share"] == pytest.approx(expected.no_signal.item(), rel=1e-5)
        for source, keys in ((figures, ["share", "opposes"]), (report, ["spread", "constant", "missing"])):
            for key in keys:
                found = [source["rewards"][reward][key] for reward in "xy"]
                assert found == pytest.approx(getattr(expected, key).tolist(), rel=1e-5), (name, key)


@pytest.mark.parametrize("cells_per_block", [100, 10_000])
def test_unequal_groups_and_batches_give_the_figures_of_training(replay, monkeypatch, cells_per_block):
    monkeypatch.setattr(blocks, "_CELLS_PER_BLOCK", cells_per_block)
    batches = ragged_batches()
    assert_matches_training(replay(as_csv(batches), "--weights", "Y=0.5"), batches, [[1, 0.5]] * 25)


def test_a_run_folder_brings_its_batches_and_scheduled_weights(replay, tmp_path):
    batches, weights = ragged_batches(), [[2.0, index / 10] for index in range(25)]
    lines = [
        {
            "step": index // 2,
            "batch": index % 2,
            "weights": dict(zip("xy", weights[index], strict=True)),
            "rewards": {name: [None if np.isnan(v) else v for v in group[:, k]] for k, name in enumerate("xy")},
        }
        for index, batch in enumerate(batches)
        for group in batch
    ]
    reward_log.append_groups(tmp_path, lines)
    with (tmp_path / reward_log.FILE_NAME).open("a") as file:
        file.write('{"format_version": 1, "st')
    assert_matches_training(replay(tmp_path), batches, weights)
    assert replay(tmp_path, "--weights", "1,1") == replay(as_csv(batches))


def test_a_large_reward_drowns_a_small_one_under_reward_sum_only(replay):
    report = replay("group,correct,score\na,1,0\na,0,99\nb,1,5\nb,1,5\n")
    reward_sum, gdpo = report["estimators"]["reward_sum"], report["estimators"]["gdpo"]
    assert (report["completions"], report["groups"], report["batches"]) == (4, 2, 1)
    assert reward_sum["rewards"] == {"correct": {"share": 0.01, "opposes": 1}, "score": {"share": 0.99, "opposes": 0}}
    assert (reward_sum["no_signal_groups"], gdpo["no_signal_groups"]) == (1, 2)
    favoured = replay("group,correct,score\na,1,0\na,0,99\nb,1,5\nb,1,5\n", "--weights", "2", "1")["estimators"]
    assert favoured["reward_sum"]["sign_disagreement"]["gdpo"] == 0.5
    assert favoured["reward_sum"]["sign_disagreement"]["rloo"] == 0


@pytest.mark.parametrize(("generations", "summed", "decoupled"), [(2, 2, 3), (3, 4, 6), (4, 7, 14)])
def test_distinct_patterns_of_two_binary_rewards(replay, generations, summed, decoupled):
    groups = list(itertools.product([(0, 0), (0, 1), (1, 0), (1, 1)], repeat=generations))
    estimators = replay(as_csv([groups[:7], groups[7:]]))["estimators"]
    found = [estimators[name]["distinct_patterns"] for name in ("reward_sum", "advantage_sum", "gdpo")]
    assert found == [summed, decoupled, decoupled]


EQUIVALENT = {
    "excel": "\ufeff" + SEMICOLONS.replace("\n", "\r\n"),
    "tabs": CSV.replace(",", "\t"),
    "title": "Rewards, by group\n\n" + CSV.replace("group", "Group") + ",,\n",
    "thousands": CSV.replace("1040.25", '"1,040.25"'),
    "european thousands": SEMICOLONS.replace("1040,25", "1.040,25"),
    "quoted decimal commas": '"' + SEMICOLONS.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "typed": CSV.replace("b,1,\n", " b , TRUE ,n/a\n").replace("-3.5", "−3.5").replace(",7", ",+0.7E+1"),
    "interleaved": CSV.replace("a,0,-3.5\n", "") + "a,0,-3.5\n",
    "other columns": pd.read_csv(io.StringIO(CSV)).assign(note="ok", advantage=0.5, row_id=range(7)).to_csv(),
}


@pytest.mark.parametrize("name", EQUIVALENT)
def test_the_same_table_gives_identical_output(replay, name):
    assert replay(CSV)["rewards"]["length"]["mean"] == 177.688
    expected = replay.out
    replay(EQUIVALENT[name])
    assert replay.out == expected


def test_three_digits_after_the_mark(replay):
    def mean(text):
        return replay(text)["rewards"]["x"]["mean"]

    assert mean("group;x\na;1,250\na;1,750\n") == mean("group;x\na;1.250\na;1.750\n") == 1.5
    assert mean("group;x\na;1.250\na;0,5\n") == mean('group,x\na,"1,250"\na,0.5\n') == 625.25


def test_figures_that_nothing_defines_are_null(replay):
    report = replay("group,x,y\na,1,\na,1,\n")
    assert report["rewards"]["y"] == {"weight": 1, "mean": None, "spread": None, "constant": None, "missing": 1}
    assert report["estimators"]["gdpo"]["rewards"]["x"]["share"] is None


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("grop,x\na,1\n", [], "no column 'group'"),
        ("group,note\na,fine\n", [], "no column of rewards"),
        (CSV + "d,1,about 3\n", [], "line 9: 'about 3' in column 'length' is not a finite number"),
        (CSV + "d,1,inf\n", [], "line 9: reward 'length' is infinite"),
        (CSV + ",1,1\n", [], "line 9: column 'group' is empty"),
        (CSV + "Total,4,1066\n", [], "line 9: 'Total' looks like a row of totals"),
        (CSV + 'd,1,"0,5"\n', [], "has a decimal comma, but"),
        ('group,x\na,"1,250"\na,3\n', [], "line 2: '1,250' in column 'x' may have a decimal comma or"),
        ("group,x\na,1\nb,2\n", [], "every group has one completion"),
        ("group,x\na,\na,\n", [], "every reward is missing"),
        (CSV, ["--weights", "lenght=1"], "Did you mean 'length'"),
        (CSV, ["--weights", "1"], "one number for each of correct, length"),
        (CSV, ["--weights", "length=nan"], "must be a finite number"),
        (CSV, ["--rewards", "corect"], "Did you mean 'correct'"),
        (CSV, ["--estimators", "gpdo"], "Did you mean 'gdpo'"),
    ],
)
def test_bad_input(replay, text, flags, message):
    assert message in replay(text, *flags)


def test_sources_that_hold_no_rewards(replay, tmp_path):
    assert "no file or folder" in replay(tmp_path / "absent")
    assert "has neither reward_log.jsonl nor" in replay(tmp_path)
    reward_log.append_groups(tmp_path / "run", [{"step": 1}])
    assert "Name one run" in replay(tmp_path)
    assert "group 1 is damaged" in replay(tmp_path / "run")


def test_one_huge_group_among_many_small_ones_is_not_padded(replay):
    small = [[(0, 1), (1, 1)]] * 3000
    huge = [[(index % 2, index % 3) for index in range(3000)]]
    lopsided = replay(as_csv([small + huge]))
    assert "too uneven for gdpo, shrinkage, decoupled_shrinkage" in replay.err
    apart = replay(as_csv([small, huge]), "--estimators", *lopsided["estimators"])
    assert (sorted(lopsided["estimators"]), lopsided["estimators"]) == (sorted(WITHIN_GROUP), apart["estimators"])


def test_an_estimator_that_cannot_take_the_rewards_does_not_stop_the_rest(replay, monkeypatch):
    monkeypatch.setattr(blocks, "_CELLS_PER_BLOCK", 1)
    text = as_csv([[[(0, 1), (1, 1)]], [[(0, 1), (1, -3)]]])
    report = replay(text)
    assert "reward 'y' is -3" in replay.err
    assert report == replay(text, "--estimators", *SIGNED)
    assert "reward 'y' is -3" in replay(text, "--estimators", "maxrl")


def test_groups_of_one_can_be_replayed_by_an_estimator_that_needs_no_group(replay):
    report = replay("group,x,y\na,0,0\nb,1,3\n", "--estimators", "gdpo", "reinforce_plus_plus")
    assert list(report["estimators"]) == ["reinforce_plus_plus"]
    assert report["estimators"]["reinforce_plus_plus"]["rewards"]["y"]["share"] == 0.75


def test_a_custom_estimator_sees_one_batch_at_a_time(replay, tmp_path):
    (tmp_path / "mine.py").write_text("def centre(r, w):\n    return w * (r - r.nanmean(1, keepdim=True))\n")
    mine = f"{tmp_path}/mine.py:centre"
    estimators = replay(CSV, "--estimators", "dr_grpo", mine)["estimators"]
    assert estimators[mine]["rewards"] == estimators["dr_grpo"]["rewards"]


def write_table(folder, step, prompts, rewards, chat=False):
    (folder / "completions").mkdir(exist_ok=True)
    table = {
        "step": step,
        "prompt": [[{"role": "user", "content": prompt}] if chat else prompt for prompt in prompts],
        "completion": "text",
        **dict(zip("xy", np.array(rewards, dtype=float).T, strict=True)),
        "tokens": range(len(prompts)),
        "seconds": 0.1,
        "advantage": 0.0,
    }
    pd.DataFrame(table).to_parquet(folder / "completions" / f"completions_{step:05d}.parquet")


@pytest.mark.parametrize("chat", [False, True])
def test_trl_tables_without_extra_columns_repeats_or_evaluation(replay, tmp_path, chat):
    first, second = [(0, 1), (1, 1), (0, 2), (1, np.nan)], [(1, 0), (0, 0), (1, 3), (1, 1)]
    write_table(tmp_path, 1, "aabb", first, chat)
    write_table(tmp_path, 2, "aabb", first, chat)
    write_table(tmp_path, 3, "cccc", second, chat)
    write_table(tmp_path, 4, "wxyz", first, chat)
    write_table(tmp_path, 5, "ddee", second, chat)
    batches = [[rows[:2], rows[2:]] for rows in (first, second, second)]
    assert replay(tmp_path) == replay(tmp_path / "completions") == replay(as_csv(batches))
    assert replay(tmp_path / "completions" / "completions_00001.parquet") == replay(as_csv(batches[:1]))

    history = [{"step": 1, "rewards/x/mean": 0.5}, {"step": 5, "eval_loss": 0}]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert replay(tmp_path) == replay(as_csv(batches[:2]), "--rewards", "x")


@pytest.mark.parametrize("write", dumps.LAYOUTS + dumps.CHAT_LAYOUTS)
def test_every_layout_of_rollouts_gives_the_same_figures(replay, tmp_path, write):
    expected = replay(as_csv([[[row[1:] for row in rows] for _, rows in dumps.GROUPS]]))
    assert expected["groups"] == 3 and replay(write(tmp_path / "dump")) == expected


def test_the_total_in_a_dump_of_verl_is_a_reward_where_it_is_alone_or_asked_for(replay, tmp_path):
    rows = [{"input": "q", "gts": 7, "pred": text, "score": score, "step": 1} for text, score in (("7", 1), ("?", 0))]
    assert list(replay(dumps.write_lines(tmp_path / "1.jsonl", rows))["rewards"]) == ["score"]
    assert list(replay(dumps.verl(tmp_path / "dump"), "--rewards", "score")["rewards"]) == ["score"]


def test_of_verifiers_older_form_only_the_total_is_known_to_be_a_reward(replay, tmp_path):
    lines = [dumps.result(*row) for row in dumps.interleaved(dumps.GROUPS)]
    path = dumps.write_lines(tmp_path / "results.jsonl", [*lines, lines[0] | {"error": {"error": "Timeout"}}])
    report = replay(path)
    assert (list(report["rewards"]), report["completions"]) == (["reward"], 16)
    assert "Left out rollouts that failed: 1." in replay.err and "and not 'x', 'y', 'num_turns'" in replay.err
    assert replay(path, "--rewards", "x", "y") == replay(dumps.verl(tmp_path / "verl"))


def test_traces_bring_their_weights_and_may_have_several_turns(replay, tmp_path):
    def line(x, weight):
        line = dumps.episode(0, "q", "a", 0, 0, rewards={"x": {"score": x, "weight": weight}})
        line["traces"][0]["nodes"] *= 2
        return line

    path = dumps.write_lines(tmp_path / "traces.jsonl", [line(0, 0.25), line(1, 0.25)])
    assert replay(path) == replay("group,x\na,0\na,1\n", "--weights", "0.25")
    replay(dumps.write_lines(path, [line(0, 0.25), line(1, 2)]))
    assert "'x' has several weights within a batch" in replay.err


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_flags_timings_and_counts_are_not_taken_for_rewards(replay, tmp_path, kind):
    others = ["overlong", "is_truncated", "timeout", "generation_ms", "timing/total", "num_turns", "policy_version"]
    rewards = ["acc", "is_correct", "overlong_reward", "reward_time", "length"]
    rows = [{"prompt": "q", "output": "a"} | dict.fromkeys(others + rewards, flag) for flag in (True, False)]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv")
    dumps.write_lines(tmp_path / "a.jsonl", [row | {"extra": None} for row in rows])
    assert list(replay(tmp_path / f"a.{kind}")["rewards"]) == rewards


def test_a_batch_too_large_for_the_memory_is_refused(replay, monkeypatch):
    monkeypatch.setattr(blocks, "memory", lambda: 1000)
    assert "One batch has 9 completions once its groups are padded" in replay(CSV)
    assert replay(as_csv([[[(0, 1), (1, 1)]]] * 9))["batches"] == 9


@pytest.mark.long
def test_tables_show_names_as_text_and_import_neither_trl_nor_transformers(tmp_path):
    (tmp_path / "a.csv").write_text(CSV.replace("length", "[red]x\x1b[2J"))
    script = (
        "import sys; from trl_multiadv.cli import main; assert main(sys.argv[1:]) == 0;"
        "assert not {'trl', 'transformers', 'datasets'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, "replay", tmp_path / "a.csv"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert r"[red]x\x1b[2J" in printed and "\x1b" not in printed
    assert all(name in printed for name in SIGNED)


def test_tables_from_a_real_run_of_stock_trl(replay, tmp_path, tiny_model, capsys):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    trained = []

    def x(prompts, completions, log_extra, **_):
        log_extra("confidence", [0.5] * len(prompts))
        rows = [(float(len(set(text))), None if text[:1].isdigit() else 0.25 * text.islower()) for text in completions]
        x.rows = rows
        if prompts[0].startswith("train"):
            trained.append([rows[:3], rows[3:]])
        return [row[0] for row in rows]

    def y(**_):
        return [row[1] for row in x.rows]

    args = GRPOConfig(
        output_dir=str(tmp_path),
        use_cpu=True,
        bf16=False,
        report_to="none",
        log_completions=True,
        logging_steps=1,
        num_iterations=2,
        num_generations=3,
        per_device_train_batch_size=6,
        per_device_eval_batch_size=6,
        max_completion_length=3,
        max_steps=6,
        eval_strategy="steps",
        eval_steps=6,
    )
    splits = {
        f"{name}_dataset": Dataset.from_dict({"prompt": [f"{name} {i}" for i in range(6)]})
        for name in ("train", "eval")
    }
    GRPOTrainer(tiny_model, [x, y], args, **splits).train()
    capsys.readouterr()
    assert len(trained) == 3
    assert replay(tmp_path) == replay(as_csv(trained))
