import json
from xml.etree import ElementTree

import pytest

from trl_multiadv.analysis.curves import find_runs, read_curves
from trl_multiadv.analysis.plots import plot
from trl_multiadv.runs.files import write_record
from trl_multiadv.runs.reward_log import append_groups

FIRST, SECOND = "_cost $\\oops$", "<b>\x1b[31m"


def write_run(folder, **settings):
    groups = [(1, [1, 0], [None, 4], [3, -3]), (1, [1, 1], [2, 0], [0, 0]), (2, [0, 1], [1, 1], [1, -1])]
    lines = [
        {"step": step, "rewards": {FIRST: first, SECOND: second}, "contributions": {FIRST: part, SECOND: [0.5, -0.5]}}
        for step, first, second, part in groups
    ]
    append_groups(folder, lines)
    write_record(folder / "run.json", {"settings": settings})
    return folder


def test_curves_by_hand(tmp_path):
    curves = read_curves(write_run(tmp_path))
    assert curves["rewards"].to_dict() == {FIRST: {1: 0.75, 2: 0.5}, SECOND: {1: 2.0, 2: 1.0}}
    assert curves["shares"][FIRST].tolist() == pytest.approx([0.75, 2 / 3])


def test_a_run_without_a_reward_log_is_read_from_its_metrics(tmp_path):
    history = [{"step": 1, "rewards/a/b/mean": 0.25}, {"step": 2, "rewards/a/b/mean": 0.5}, {"step": 2, "loss": 1}]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert read_curves(tmp_path)["rewards"].to_dict() == {"a/b": {1: 0.25, 2: 0.5}}


def test_with_dynamic_sampling_the_mean_covers_the_dropped_groups_too(tmp_path):
    append_groups(tmp_path, [{"step": 1, "rewards": {"a": [1, 0]}, "contributions": {"a": [1, -1]}}])
    history = [{"step": 1, "rewards/a/mean": 0.9, "dynamic_sampling/rounds": 5}]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert read_curves(tmp_path)["rewards"].to_dict() == {"a": {1: 0.9}}


def test_runs_that_differ_only_in_seed_share_a_band(tmp_path):
    a, b = (write_run(tmp_path / f"gdpo{seed}", seed=seed) for seed in (0, 1))
    c = write_run(tmp_path / "dvao", seed=0, estimator="dvao")
    assert find_runs([a, b, c, a]) == {"gdpo0": [a, b], "dvao": [c]}


@pytest.mark.parametrize("kind", ["rewards", "shares", "tradeoff"])
def test_names_are_drawn_as_written(tmp_path, kind):
    write_record(tmp_path / "comparison.json", {"estimators": {"_mine": {}, "unstarted": {}}})
    for seed in (0, 1):
        write_run(tmp_path / f"_mine/seed-{seed}")
    plot([tmp_path], kind, tmp_path / "picture.svg")
    texts = set(ElementTree.parse(tmp_path / "picture.svg").getroot().itertext())
    assert {FIRST, "<b>\\x1b[31m", "_mine (2 seeds)"} <= texts


@pytest.mark.parametrize(
    ("kind", "name", "options", "message"),
    [
        ("rewards", "reward_log.jsonl", {}, "must end in .png or .svg"),
        ("rewards", "a.png", {"rewards": ["tone"]}, "no reward 'tone'"),
        ("rewards", "a.png", {"smooth": 0}, "1 or more"),
        ("tradeoff", "a.png", {"rewards": [FIRST]}, "needs two rewards"),
    ],
)
def test_bad_options_are_refused(tmp_path, kind, name, options, message):
    with pytest.raises(ValueError, match=message):
        plot([write_run(tmp_path)], kind, tmp_path / name, **options)
