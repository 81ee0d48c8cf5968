import numpy as np
import pytest

from trl_multiadv.rewards import text_match

GOLDS = ["St. Paul", "Saint Paul"]


def score(completion, gold=GOLDS, **options):
    return text_match(**options)(completions=[completion], answer=[gold])[0]


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ("st paul", 1),
        ("<think>Or Duluth?</think> The answer is **St. Paul**.\nIt is on the river.", 1),
        ("<search>x</search><answer> the Saint Paul </answer>", 1),
        (r"So \boxed{\text{St. Paul}}", 1),
        ("Paul", 0),
        ("St. Paul or Duluth", 0),
        ("<answer>St. Paul</answer><answer>Duluth</answer>", 0),
        ("<think>St. Paul", 0),
    ],
)
def test_exact_match(completion, expected):
    assert score(completion) == expected


@pytest.mark.parametrize(
    "cell",
    [
        "Saint Paul",
        np.array(GOLDS),
        '["St. Paul", "Saint Paul"]',
        "['St. Paul', 'Saint Paul']",
        "['St. Paul' 'Saint Paul']",
        {"target": GOLDS},
        '{"text": ["Saint Paul"], "answer_start": [3]}',
    ],
    ids=str,
)
def test_golds_as_data_sets_keep_them(cell):
    assert (score("Saint Paul", cell), score("Duluth", cell)) == (1, 0)


@pytest.mark.parametrize(
    ("completion", "gold", "expected"),
    [
        ("Paul", GOLDS, 2 / 3),
        ("Barack Obama", "Obama", 2 / 3),
        ("no idea", "no", 0),
        ("北京市", "北京", 0.8),
        (1999, 1999, 1),
    ],
)
def test_f1(completion, gold, expected):
    assert score(str(completion), gold, metric="f1") == pytest.approx(expected)


@pytest.mark.parametrize(("count", "joint"), [(2, " or "), (2, ", "), (3, " "), (20, "\n")])
def test_listing_candidates_earns_no_more_than_guessing_among_them(count, joint):
    assert score(joint.join(f"town{n}" for n in range(count)), "town1", metric="f1") <= 1 / count


def test_no_gold_equals_an_empty_answer_and_an_empty_list_is_no_gold():
    assert [score(text, "The The") for text in ("", "the the")] == [0, 1]
    with pytest.warns(UserWarning, match="cannot use"):
        assert score("", "[]") is None
