import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from trl_multiadv.analysis.report import charts, drawing, examples, write_report
from trl_multiadv.cli import main
from trl_multiadv.runs import reward_log
from trl_multiadv.runs.files import write_record
from trl_multiadv.runs.run import read_run

STORED = Path(__file__).parents[1] / "stored/aeee77f/run"
HOSTILE = '</pre></title><script>alert(1)</script><img src="//x">{{7*7}}\x1b\u202e\ud800'


def group(step, first, second, texts=None, names=("right", "short"), **more):
    rewards = dict(zip(names, (first, second), strict=True))
    terms = {name: [0 if None in row else x - sum(row) / len(row) for x in row] for name, row in rewards.items()}
    line = {"step": step, "estimator": "dr_grpo", "weights": dict.fromkeys(names, 1), "rewards": rewards}
    line |= {"contributions": terms, "advantages": list(map(sum, zip(*terms.values(), strict=True)))}
    return line | ({"prompt": f"q{step}", "completions": texts} if texts else {}) | more


def save_held_out(folder, when, rows):
    lines = [
        {
            "format_version": 1,
            "index": index,
            "decoding": "sampled",
            "row": row,
            "completions": texts,
            "rewards": scores,
        }
        for index, (row, texts, scores) in enumerate(rows)
    ]
    (folder / f"held_out_{when}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.pieces = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.pieces.append(data)


def lines_of(found):
    return {(c.title, line.label): dict(zip(line.steps, line.values, strict=True)) for c in found for line in c.lines}


def test_curves_pool_completions_across_tasks_and_group_sizes(tmp_path):
    groups = [
        group(1, [0, 1], [1, 1], lengths=[2, 4], task="math"),
        group(1, [1, 1], [None, None], lengths=[6, 8], task="chat"),
        group(2, [0, 0, 0, 1], [1, 1, 0, 0], lengths=[1, 1, 1, 5], task="math"),
    ]
    reward_log.append_groups(tmp_path, groups)
    run = read_run(tmp_path)
    lines = lines_of(charts.progress_charts(run) + charts.signal_charts(run))
    assert lines["right", "all tasks"] == {1: 0.75, 2: 0.25} and lines["right", "chat"] == {1: 1}
    assert lines["short", "math"] == {1: 1, 2: 0.5} and ("short", "chat") not in lines
    assert lines["Length in tokens", "all tasks"] == {1: 5, 2: 2}
    assert lines["Share of the advantage", "right"] == {1: 1, 2: pytest.approx(1.5 / 3.5)}
    assert lines["Groups in which it varies", "right"] == {1: 0.5, 2: 1}
    assert charts.overall(run)["short"] == {"share": pytest.approx(2 / 4.5), "varies": 0.5, "weight": 1}


def test_a_long_log_gives_a_small_page_and_its_rare_groups_are_found(tmp_path):
    groups = [group(step, [0, 1], [0, 1], ["no", f"yes {step}"]) for step in range(1, 3001)]
    groups[700] = group(701, [0, 9], [0, 0], ["no", "x" * 10**6 + "loophole"])
    groups[1500] = group(1501, [0, 1], [1, 0], ["terse", "wordy"])
    reward_log.append_groups(tmp_path, groups)
    with (tmp_path / reward_log.FILE_NAME).open("a") as file:
        file.write('{"format_version": 1, "st')
    log, path = read_run(tmp_path).log, write_report(tmp_path)
    assert [each.group["step"] for each in log.pushed["right"]] == [701, 3000, 2999]
    assert [each.group["step"] for each in log.disputed] == [1501]
    assert path.stat().st_size < 60_000
    assert all(words in Page(path).text for words in ("xloophole", "terse", "20 steps to a point"))


def test_a_collapsed_field_is_pointed_out_and_prompts_are_ranked(tmp_path):
    write_record(tmp_path / "run.json", {"settings": {}})
    truths = ["bug", "billing"] * 16
    for when, answer in (("before", lambda truth, n: truth if n % 2 else "other"), ("after", lambda truth, n: "bug")):
        rows = []
        for index, truth in enumerate(truths):
            texts = [json.dumps({"category": answer(truth, n), "id": f"{index}.{n}"}) for n in range(4)]
            rows.append(({"prompt": truth}, texts, {"right": [float(answer(truth, n) == truth) for n in range(4)]}))
        save_held_out(tmp_path, when, rows)
    text = Page(write_report(tmp_path)).text
    assert '128 of 128 held-out completions after training say "category": "bug"' in text
    assert '"category": "bug" 25% 100% 128 of 128 32' in text
    chosen = examples.choose_prompts(examples.read_prompts(tmp_path), {})
    assert [(each.row["prompt"], each.changes["right"]) for each in chosen] == [("bug", 0.5)] * 12 + [
        ("billing", -0.5)
    ] * 12


def test_text_stays_text_and_credentials_stay_out(tmp_path):
    settings = {"model_name_or_path": HOSTILE, "hub_token": "hush", "dataset_name": "https://me:hush@example.org/a"}
    write_record(tmp_path / "run.json", {"settings": settings, "targets": {HOSTILE: {"at_least": 0.5}}})
    write_record(tmp_path / "warnings.json", {"warnings": [{"step": 1, "message": HOSTILE}]})
    call = {"role": "assistant", "tool_calls": [{"function": {"name": HOSTILE, "arguments": {}}}]}
    texts = [HOSTILE, [call, {"role": "tool", "content": HOSTILE}]]
    reward_log.append_groups(tmp_path, [group(1, [0, 1], [1, 0], texts, (HOSTILE, "items"), task=HOSTILE)] * 2)
    save_held_out(tmp_path, "before", [({"prompt": HOSTILE, HOSTILE: [HOSTILE]}, texts, {HOSTILE: [None, 1]})])
    page = Page(write_report(tmp_path))
    assert not page.tags & {"script", "img"} and all(link.startswith("#") for link in page.links)
    assert "[tool] </pre></title><script>alert(1)</script>" in page.text and r"{{7*7}}\x1b\u202e\ud800" in page.text
    assert "hush" not in page.text and "at least 0.5" in page.text


def test_the_last_releases_folder_needs_no_heavy_library(tmp_path):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['matplotlib', 'torch']));"
        "from trl_multiadv.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", code, "report", str(STORED), "--output", str(tmp_path / "page.html")]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    text = Page(tmp_path / "page.html").text
    assert re.search(r"letter 0.06 −0.08 to 0.20 0.05 \S+ to 0.10 −0.02 −0.14 to \+0.11", text)
    assert "did not keep its warnings" in text and "Weight of letter" in text


def test_dynamic_samplings_curves_cover_the_groups_that_it_dropped():
    lines = lines_of(charts.progress_charts(read_run(STORED)))
    assert lines["seven", "training"][1] == pytest.approx(7 / 48)
    assert lines["Length in tokens", "training"][3] == 3.71875


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ((0.13, 0.98), [0, 0.2, 0.4, 0.6, 0.8, 1]),
        ((-30, -30), [-30, -20, -10, 0]),
        ((0, 0), [0, 0.2, 0.4, 0.6, 0.8, 1]),
    ],
)
def test_ticks_are_round_and_enclose_the_values(ends, expected):
    assert drawing.ticks(*ends) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "content", "flags", "words"),
    [
        ("notes.txt", "", [], "holds no run"),
        ("comparison.json", "{}", [], "is a comparison"),
        ("run.json", '{"format_version": 2}', [], "Upgrade trl-multiadv"),
        ("reward_log.jsonl", '{"format_version": 1, "step": 1}\n', [], "has a damaged line"),
        ("reward_log.jsonl", "", ["--output", "results.json"], "must end in .html"),
    ],
)
def test_what_cannot_be_reported_is_named(tmp_path, capsys, name, content, flags, words):
    (tmp_path / name).write_text(content)
    assert main(["report", str(tmp_path), *flags]) == 2
    assert words in capsys.readouterr().err
