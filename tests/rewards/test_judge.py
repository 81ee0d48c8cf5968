import json

import pandas
import pytest

from trl_multiadv.data.loading import DataArguments, load_splits
from trl_multiadv.rewards import judge, only_if, token_count
from trl_multiadv.rewards.judges.ranking import GROUP, RIVAL

POINTS = [
    {"criterion": "a", "points": 6, "tags": ["x"]},
    {"criterion": "b", "points": 2},
    {"criterion": "z", "points": -4},
]


class Recording:
    """Meets a criterion that is in the response, and prefers more a's."""

    def __init__(self):
        self.cases = []

    def __call__(self, messages):
        self.cases.append(case := json.loads(messages[1]["content"]))
        if "requirement" in case:
            return json.dumps({"reason": "Seen.", "met": case["requirement"] in case["response"]})
        if "responses" in case:
            return json.dumps({"scores": [text.count("a") / 10 for text in case["responses"].values()]})
        return json.dumps({"reason": case["response"].upper(), "score": case["response"].count("a")})


def test_score_maps_the_range_and_logs_the_reasons():
    logged, reward = {}, judge(ask := Recording(), criteria="Many a's.", range=[-2, 6], name="vowels")
    completions = ["aa", "<think>aaa</think>b", "<think>aaa"]
    assert reward(prompts=["?"] * 3, completions=completions, log_extra=logged.__setitem__) == [0.5, 0.25, 0]
    assert logged["vowels/reason"][:2] == ["AA", "B"]
    assert {"prompt": "?", "response": "b", "criteria": "Many a's."} in ask.cases


def test_the_judge_sees_all_of_an_agents_turns():
    turns = [("assistant", "<think>Hm</think>Looking."), ("tool", "42"), ("assistant", "It is 42.")]
    judge(ask := Recording())(completions=[[{"role": role, "content": text} for role, text in turns]])
    assert ask.cases[0]["response"] == "assistant: Looking.\n\ntool: 42\n\nassistant: It is 42."


@pytest.mark.parametrize(
    "cell",
    [
        POINTS,
        json.dumps(POINTS),
        repr(POINTS),
        [{"Description": each["criterion"], "Weight": str(each["points"]), "points": None} for each in POINTS],
    ],
)
def test_a_rubric_gives_the_points_met_over_the_positive_points(cell):
    assert judge(Recording(), mode="rubric")(completions=["ab", "a", "az", "bz"], rubric=[cell] * 4) == [
        1,
        0.75,
        0.25,
        0,
    ]


def test_a_rubric_of_text_counts_each_criterion_once():
    cells = [["a", "b"], '["a", "b"]', "a\n\nb", None]
    assert judge(Recording(), mode="rubric", rubric_column="own")(completions=["a"] * 4, own=cells) == [0.5] * 3 + [
        None
    ]
    assert judge(Recording(), mode="rubric", rubric=["a", {"criterion": "b", "points": 3}])(completions=["a"]) == [0.25]


@pytest.mark.parametrize(
    ("cell", "message"),
    [(POINTS[2:], "positive points"), ([{"criterion": "a", "points": "x"}], "a number"), ("['a' 'b']", "not JSON")],
)
def test_a_bad_rubric_gives_no_reward_and_says_why(cell, message):
    with pytest.warns(UserWarning, match=message):
        assert judge(Recording(), mode="rubric")(completions=["a"], rubric=[cell]) == [None]


def test_rank_asks_once_for_each_group_in_an_order_from_the_seed():
    texts = ["a" * count for count in (1, 2, 3, 4, 5, 1)]

    def shown(seed):
        reward, groups = judge(ask := Recording(), mode="rank"), [(seed, 0)] * 6 + [(seed, 1)] * 2
        scores = reward(prompts=["?"] * 8, completions=[*texts, "b", "b"], **{GROUP: groups})
        assert scores == [0.1, 0.2, 0.3, 0.4, 0.5, 0.1, 0.5, 0.5]
        (case,) = ask.cases
        return list(case["responses"].values())

    assert shown(0) == shown(0) != shown(1) and sorted(shown(0)) == texts[:5]


def test_without_the_trainer_a_group_is_a_prompts_completions():
    reward = judge(ask := Recording(), mode="rank")
    assert reward(prompts=list("ppqq"), completions=["a", "aa", "aaa", ""]) == [0.1, 0.2, 0.3, 0]
    assert sorted(case["prompt"] for case in ask.cases) == ["p", "q"]
    with pytest.warns(UserWarning, match="no clear verdict"):
        assert judge(lambda _: '{"scores": [1]}', mode="rank")(completions=["a", "b"]) == [None, None]


def test_against_a_rival_both_orders_count_so_that_position_cancels():
    batch = {"completions": ["aa", "", "ab", "a", "a"], RIVAL: ["a", "a", "a", "a", None]}
    assert judge(Recording(), mode="rank")(**batch) == [1, 0, 0.5, 0.5, None]
    assert judge(lambda _: '{"scores": [1, 0]}', mode="rank")(**batch) == [0.5] * 4 + [None]


def test_a_cache_outlives_a_run_that_was_killed_while_it_wrote(tmp_path):
    path, ask = tmp_path / "new" / "verdicts.jsonl", Recording()
    first, beside = judge(ask, cache=path), judge(ask, cache=path)
    assert first(completions=["a", "aa"]) == beside(completions=["a", "aa"]) == [0.1, 0.2]
    path.write_bytes(path.read_bytes() + b'{"format_version": 1, "ques')
    for asked in (1, 0):
        assert judge(later := Recording(), cache=path)(completions=["aa", "aaa"]) == [0.2, 0.3]
        assert len(later.cases) == asked
    assert judge(later, cache=path, range=[0, 4])(completions=["a"]) == [0.25] and len(later.cases) == 1
    assert judge(lambda messages: "9", cache=path)(completions=["a"]) == [0.9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nmy notes", "not a judge's cache"),
        ('{"format_version": 1, "step": 1}\n', "not a judge's cache"),
        ('{"format_version": 2}\n', "Upgrade"),
    ],
)
def test_another_file_is_not_taken_for_a_cache(tmp_path, text, message):
    (path := tmp_path / "file").write_text(text)
    with pytest.raises(ValueError, match=message):
        judge(Recording(), cache=path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "ranking"}, "mode cannot be.*rank"),
        ({"mode": "rubric", "criteria": "a"}, "criteria has no effect"),
        ({"rubric_column": "a"}, "rubric_column has no effect"),
        ({"range": [5, 1]}, "lowest score and then"),
        ({"max_tokens": 5}, "only when judge is a URL"),
        ({"prompt": "Grade it."}, r"must contain \{completion\}"),
        ({"prompt": "{completion}", "criteria": "a"}, r"must contain \{criteria\}"),
        ({"prompt": "{completions} {completion}", "mode": "rank"}, r"cannot use \{completion\}"),
    ],
)
def test_an_option_that_would_not_apply_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        judge(Recording(), **options)


def test_a_ranking_cannot_be_a_gate():
    with pytest.raises(ValueError, match="cannot be a gate"):
        only_if(token_count(), judge(Recording(), mode="rank"))


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_rubrics_come_through_a_file_in_every_form(tmp_path, suffix):
    cells = [POINTS, ["a", "b"], ["a", {"criterion": "b", "points": 0.25}]]
    table, path = pandas.DataFrame({"prompt": list("pqr"), "rubric": cells}), tmp_path / f"rows.{suffix}"
    if suffix == "csv":
        table.assign(rubric=list(map(json.dumps, cells))).to_csv(path)
    else:
        table.to_json(path, orient="records", lines=True)
    rows, _ = load_splits(DataArguments(dataset_name=str(path), eval_size=0), required_columns={"rubric": "judge"})
    scores = judge(Recording(), mode="rubric")(completions=["a"] * 3, rubric=[row["rubric"] for row in rows])
    assert sorted(scores) == [0.5, 0.75, 0.8]
